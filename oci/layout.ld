/* Linux maps a program's file 64 KiB at a time around each fault, so rare code between the common
   costs every command memory and time. This moves it aside. A wrong guess here costs only that. */
SECTIONS {
  .text.rare : {
    *libstockade_egress.a:*(.text .text.*)
    *libstockade_landlock.a:*(.text .text.*)
    *libstockade_library.a:*(.text .text.*)
    *libstockade_snapshot.a:*(.text .text.*)
    *libstockade_oci.a:checkpoint.*(.text .text.*)
    *libstockade_oci.a:doctor.*(.text .text.*)
    *libstockade_oci.a:egress*(.text .text.*)
    *libstockade_oci.a:engine*(.text .text.*)
    *libstockade_oci.a:images.*(.text .text.*)
    *libstockade_oci.a:inspect.*(.text .text.*)
    *libstockade_oci.a:restore.*(.text .text.*)
    *libstockade_oci.a:save.*(.text .text.*)
    *libstockade_oci.a:snapshot*(.text .text.*)
    *libstockade_oci.a:validate.*(.text .text.*)
    *libstockade_cgroup.a:*statistics.*(.text .text.*)
    *libseccomp.a:*(.text)
    *libnl-3.a:*(.text)
    *libc.a:*printf*(.text)
    *libc.a:*scanf*(.text)
    *libc.a:strto[df]*(.text)
    *libc.a:strtold*(.text)
    *libc.a:gconv*(.text)
    *libc.a:fnmatch*(.text)
    *libstdc++.a:cp-demangle*(.text .text.*)
  }
} INSERT AFTER .text;
