"""The root, mounts, devices, and masked and read-only paths."""

import os
import stat

import pytest

from harness import bind, cgroup_mode, host, tmpfs

WRITABLE = "for d in {}; do touch $d/f 2>/dev/null && echo rw || echo ro; done"


def table(bundle, *flags):
    text = bundle.output(["cat", "/proc/self/mountinfo"], *flags)
    return {each.target: each for each in host.parse_mounts(text)}


@pytest.fixture
def volume(mount, tmp_path):
    """A host mount with a file, and another mount at inner/."""
    path = mount(tmp_path / "volume")
    (path / "file").write_text("from the host")
    mount(path / "inner")
    (path / "inner/deep").touch()
    return path


def test_only_the_configured_mounts_are_there_in_their_order(bundle):
    bundle.mounts += [tmpfs("/a"), tmpfs("/a/b"), tmpfs("relative")]
    assert list(table(bundle)) == ["/", "/proc", "/dev", "/dev/pts", "/sys", "/a", "/a/b",
                                   "/relative"]


def test_a_later_mount_covers_an_earlier_one(bundle, volume):
    bundle.mounts += [bind(volume, "/a/b"), tmpfs("/a")]
    assert bundle.output("ls -A /a") == ""


@pytest.mark.parametrize("read_only", [True, False])
def test_a_read_only_root_leaves_its_mounts_writable(bundle, read_only):
    bundle.config["root"] = {"path": str(bundle.rootfs), "readonly": read_only}
    bundle.mounts.append(tmpfs("/scratch"))
    assert bundle.output(WRITABLE.format("/ /scratch")).split() == [
        "ro" if read_only else "rw", "rw"]


def test_the_root_may_be_a_link_and_contain_mounts(bundle, mount):
    (mount(bundle.rootfs / "below") / "file").write_text("kept")
    (bundle.path / "link").symlink_to("rootfs")
    bundle.config["root"]["path"] = "link"
    assert bundle.output("cat /below/file") == "kept"


def test_no_pivot_gives_the_same_view(bundle):
    assert bundle.output("ls /../..", "--no-pivot") == bundle.output("ls /")


def test_without_a_mount_namespace_the_root_still_changes(bundle):
    bundle.drop_namespace("mount")
    bundle.config["mounts"] = []
    assert bundle.output("ls /").split() == sorted(os.listdir(bundle.rootfs))


@pytest.mark.parametrize("options, present, absent", [
    (["ro", "nosuid", "nodev", "noexec"], {"ro", "nosuid", "nodev", "noexec"}, set()),
    (["ro", "rw", "noexec", "exec", "defaults"], {"rw"}, {"noexec"}),
    (["noatime", "nodiratime"], {"noatime", "nodiratime"}, {"relatime"}),
    (["strictatime"], set(), {"relatime", "noatime"}),
    (["nosymfollow"], {"nosymfollow"}, set()),
], ids=lambda value: ",".join(value) if isinstance(value, list) else "")
def test_flags_apply_to_new_mounts_and_binds(bundle, volume, options, present, absent):
    bundle.mounts += [tmpfs("/new", *options), bind(volume, "/bound", *options)]
    mounts = table(bundle)
    for target in "/new", "/bound":
        assert present <= set(mounts[target].options) and not absent & set(mounts[target].options)


def test_data_reaches_the_filesystem(bundle):
    bundle.mounts.append(tmpfs("/new", "size=64k", "uid=5", "sync"))
    assert {"size=64k", "uid=5", "sync"} <= set(table(bundle)["/new"].data)


def test_a_tmpfs_takes_the_mode_that_it_covers_unless_it_names_one(bundle):
    for name in "inherits", "named":
        (bundle.rootfs / name).mkdir(0o710)
    bundle.mounts += [tmpfs("/inherits"), tmpfs("/named", "mode=1753"), tmpfs("/fresh")]
    assert bundle.output("stat -c %a /inherits /named /fresh").split() == ["710", "1753", "1777"]


@pytest.mark.parametrize("options", [[], ["ro"]])
def test_tmpcopyup_starts_with_the_covered_files(bundle, options):
    data = bundle.rootfs / "data"
    (data / "dir").mkdir(parents=True)
    (data / "dir/file").write_text("content")
    os.chown(data / "dir/file", 12, 34)
    (data / "dir/file").chmod(0o4754)
    (data / "link").symlink_to("/nowhere")
    os.mkfifo(data / "fifo")
    bundle.mounts.append(tmpfs("/data", "tmpcopyup", *options))
    assert bundle.output("cd /data; stat -c %u:%g:%a dir/file; readlink link; cat dir/file; echo; "
                         + WRITABLE.format(".")).split() == [
        "12:34:4754", "/nowhere", "content", "ro" if options else "rw"]
    assert not (data / "f").exists()


def test_a_bind_of_a_file_or_a_relative_source(bundle, volume):
    (bundle.path / "local").write_text("in the bundle, ")
    bundle.mounts += [bind("local", "/new/local"),
                      {"destination": "/etc/passwd", "source": str(volume / "file"),
                       "options": ["bind"]}]
    assert bundle.output("cat /new/local /etc/passwd") == "in the bundle, from the host"


def test_a_file_bound_on_a_dangling_link_lands_on_its_target(bundle, volume):
    (bundle.rootfs / "etc/zone").symlink_to("/far/away")
    bundle.mounts.append(bind(volume / "file", "/etc/zone"))
    assert bundle.output("cat /far/away") == "from the host"


def test_only_rbind_brings_submounts(bundle, volume):
    bundle.mounts += [bind(volume, "/flat", "bind"), bind(volume, "/deep")]
    assert bundle.output("echo /flat/inner/* /deep/inner/*") == "/flat/inner/* /deep/inner/deep"


@pytest.mark.parametrize("option, inner", [("ro", "rw"), ("rro", "ro")])
def test_only_recursive_options_reach_submounts(bundle, volume, option, inner):
    bundle.mounts.append(bind(volume, "/data", option))
    assert bundle.output(WRITABLE.format("/data /data/inner")).split() == ["ro", inner]


def test_the_other_recursive_options(bundle, volume):
    flags = {"nosuid", "nodev", "noexec", "noatime", "nosymfollow"}
    bundle.mounts.append(bind(volume, "/data", *(f"r{flag}" for flag in flags)))
    assert flags <= set(table(bundle)["/data/inner"].options)


RESTRICTIONS = {"nosuid", "nodev", "noexec"}


@pytest.fixture
def restricted(mount, tmp_path):
    """A host mount with all of RESTRICTIONS."""
    return mount(tmp_path / "restricted", flags=host.MS_NOSUID | host.MS_NODEV | host.MS_NOEXEC)


@pytest.mark.parametrize("options, expected", [
    ([], RESTRICTIONS), (["rprivate", "rro"], RESTRICTIONS), (["rw"], set()),
    (["ro", "nodev"], {"nodev"}), (["noatime"], set())])
def test_a_bind_that_lists_a_flag_has_only_those_that_it_lists(bundle, restricted, options,
                                                               expected):
    bundle.mounts.append(bind(restricted, "/data", *options))
    assert RESTRICTIONS & set(table(bundle)["/data"].options) == expected


def test_a_hardened_bind_keeps_the_restrictions_of_its_source(bundle, restricted):
    bundle.annotations["io.stockade.jail"] = "hardened"
    bundle.mounts += [bind(restricted, "/kept", "ro"), bind(restricted, "/lifted", "exec")]
    mounts = table(bundle)
    assert {"ro", *RESTRICTIONS} <= set(mounts["/kept"].options)
    assert RESTRICTIONS & set(mounts["/lifted"].options) == {"nosuid", "nodev"}


@pytest.mark.parametrize("hardened", [False, True])
def test_rw_makes_a_read_only_source_writable_unless_hardened(bundle, mount, tmp_path, hardened):
    source = mount(tmp_path / "source")
    host.mount("none", source, None, host.MS_BIND | host.MS_REMOUNT | host.MS_RDONLY)
    if hardened:
        bundle.annotations["io.stockade.jail"] = "hardened"
    bundle.mounts.append(bind(source, "/data", "rw"))
    assert ("ro" in table(bundle)["/data"].options) == hardened


def test_a_user_namespace_cannot_lift_the_restrictions_of_a_source(bundle, restricted):
    bundle.use_user_namespace()
    bundle.mounts.append(bind(restricted, "/data", "ro"))
    assert {"ro", *RESTRICTIONS} <= set(table(bundle)["/data"].options)
    bundle.mounts[-1]["options"].append("exec")
    bundle.refused("mounts[4]", "not permitted")


def test_the_words_that_engines_leave_on_a_bind_change_nothing(bundle, volume):
    words = "z Z U copy nocopy nocreate cached delegated consistent".split()
    bundle.mounts += [bind(volume, "/plain", "ro"), bind(volume, "/data", "ro", *words)]
    mounts = table(bundle)
    assert mounts["/data"].options == mounts["/plain"].options
    assert bundle.run(["true"]).stderr == ""


@pytest.mark.parametrize("word", ["r0", "RO", "readonly", "O"])
def test_a_word_that_might_protect_a_binds_source_is_never_ignored(bundle, volume, word):
    bundle.mounts.append(bind(volume, "/data", "Z", word))
    bundle.refused(f"'{word}' is not an option of a bind mount")


@pytest.mark.parametrize("word", ["copy-symlink", "no-dereference"])
def test_a_link_can_be_copied_in_place_of_being_followed(bundle, volume, word):
    (volume / "link").symlink_to(volume / "file")
    bundle.mounts += [bind(volume / "link", "/new/link", word), bind(volume / "link", "/followed"),
                      bind(volume / "file", "/file", word)]
    for _ in range(2):
        assert bundle.output("readlink /new/link; cat /followed /file").split("\n") == [
            str(volume / "file"), "from the host" * 2]
    bundle.mounts[4]["destination"] = "/etc/passwd"
    bundle.refused("mounts[4]", "file exists")


def test_a_user_namespace_on_the_hosts_network_sees_the_hosts_sysfs(bundle):
    bundle.drop_namespace("network")
    bundle.use_user_namespace()
    assert bundle.output("ls /sys/class/net /sys/fs/cgroup").split() == [
        "/sys/class/net:", *sorted(os.listdir("/sys/class/net")), "/sys/fs/cgroup:"]
    assert all("ro" in each.options for path, each in table(bundle).items()
               if path.startswith("/sys"))

    bundle.mounts.append({"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"})
    assert bundle.output("ls /sys/fs/cgroup") != ""
    bundle.mounts[3]["options"].remove("ro")
    bundle.refused("mounts[3]", "not permitted")


def test_remount_changes_an_earlier_mount(bundle):
    bundle.mounts += [tmpfs("/data"), tmpfs("/data", "remount", "ro")]
    assert bundle.output(WRITABLE.format("/data")) == "ro"


@pytest.mark.parametrize("option, inner_owner", [("idmap", "0"), ("ridmap", "5000")])
def test_id_mapped_mounts(bundle, mount, tmp_path, option, inner_owner):
    for name in "source/inner", "other":
        (tmp_path / name).mkdir(parents=True)
    mount(tmp_path / "source/inner", tmp_path / "other", None, host.MS_BIND)
    maps = [{"containerID": 0, "hostID": 5000, "size": 10}]
    bundle.mounts.append({**bind(tmp_path / "source", "/data", option),
                          "uidMappings": maps, "gidMappings": maps})
    assert bundle.output("stat -c %u /data /data/inner").split() == ["5000", inner_owner]


def test_an_id_mapped_mount_defaults_to_the_user_namespace(bundle, tmp_path):
    (tmp_path / "source").mkdir()
    bundle.use_user_namespace()
    bundle.mounts += [bind(tmp_path / "source", "/mapped", "idmap"),
                      bind(tmp_path / "source", "/plain")]
    assert bundle.output("stat -c %u /mapped /plain").split() == ["0", "65534"]


@pytest.mark.parametrize("user_namespace", [False, True])
def test_an_id_mapped_bind_sees_what_an_earlier_entry_mounted(bundle, tmp_path, user_namespace):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/file").touch()
    if user_namespace:
        bundle.use_user_namespace()
    maps = [{"containerID": 0, "hostID": 100007 if user_namespace else 7, "size": 1}]
    bundle.mounts += [bind(tmp_path / "source", "/stage"),
                      {**bind("rootfs/stage", "/mapped"), "uidMappings": maps, "gidMappings": maps}]
    assert bundle.output("stat -c %u /mapped/file") == "7"


@pytest.mark.parametrize("option, inward, outward", [
    ("rprivate", False, False), ("rslave", True, False), ("rshared", True, True)])
def test_propagation_between_host_and_container(bundle, volume, mount, option, inward, outward):
    host.mount("none", volume, flags=host.MS_SHARED)
    bundle.grant("SYS_ADMIN")
    bundle.linux["rootfsPropagation"] = option
    bundle.mounts.append(bind(volume, "/data", option))
    container = bundle.start()
    mount(volume / "in")
    container.exec("mkdir /data/out; mount -t tmpfs tmpfs /data/out")
    assert ("/data/in" in [each.target for each in host.mounts(container.pid)]) == inward
    assert os.path.ismount(volume / "out") == outward


@pytest.mark.parametrize("mode, tag", [("shared", "shared"), ("private", None),
                                       ("unbindable", "unbindable")])
def test_rootfs_propagation(bundle, mode, tag):
    bundle.linux["rootfsPropagation"] = mode
    tags = [each.split(":")[0] for each in table(bundle)["/"].propagation]
    assert tags == ([tag] if tag else [])


@pytest.mark.parametrize("mode", ["", "rshared", "rslave"])
def test_nothing_propagates_to_a_shared_host(bundle, mount, mode):
    mount(bundle.path, bundle.path, None, host.MS_BIND)
    host.mount("none", bundle.path, flags=host.MS_SHARED)
    bundle.linux["rootfsPropagation"] = mode
    before = host.mounts()
    bundle.start()
    assert host.mounts() == before


@pytest.mark.parametrize("entry, phrases", [
    (bind("/no/such/source", "/data"), ["/no/such/source", "no such file or directory"]),
    ({"destination": "/data", "type": "nofs", "source": "none"}, ["/data"]),
    (tmpfs("/data", "size=plenty"), ["/data", "invalid argument"]),
    (tmpfs("/etc/passwd/below"), ["/etc/passwd", "not a directory"]),
    (bind("rootfs/tmp", "/etc/passwd"), ["/etc/passwd", "not a directory"]),
], ids=["source", "type", "option", "parent", "kind"])
def test_a_mount_that_fails_is_named(bundle, entry, phrases):
    bundle.mounts.append(entry)
    bundle.refused("mounts[4]", *phrases)


@pytest.mark.parametrize("own_namespace", [True, False])
def test_a_cgroup_mount_shows_the_containers_own_group(bundle, own_namespace):
    if own_namespace:
        bundle.set_namespace("cgroup")
    bundle.linux["resources"] = {"pids": {"limit": 77}}
    bundle.mounts.append({"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup",
                          "options": ["ro", "nosuid"]})
    # v2 shows the tree from the namespace's root, where the container's path leads to its group.
    below = "$(cut -d: -f3- /proc/self/cgroup)" if cgroup_mode() == "v2" else "/pids"
    folder = f"/sys/fs/cgroup{below}"
    assert bundle.output(f"cd {folder}; cat pids.max; mkdir sub || echo ro").split() == ["77", "ro"]


@pytest.mark.cgroup("hybrid")
def test_a_cgroup_mount_leaves_out_the_unified_hierarchy(bundle):
    """systemd would choose it, and fail to boot where it is read-only."""
    bundle.mounts.append({"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"})
    shown = bundle.output("ls /sys/fs/cgroup").split()
    assert "pids" in shown and "unified" not in shown


def test_the_default_devices_and_links(bundle):
    seen = bundle.output("cd /dev; stat -c %n=%t:%T:%a null zero full random urandom tty; "
                         "for l in fd stdin stdout stderr ptmx; do readlink $l; done")
    assert seen.split() == [
        "null=1:3:666", "zero=1:5:666", "full=1:7:666", "random=1:8:666", "urandom=1:9:666",
        "tty=5:0:666", "/proc/self/fd", "/proc/self/fd/0", "/proc/self/fd/1", "/proc/self/fd/2",
        "pts/ptmx"]


def test_default_devices_without_a_dev_mount_survive_a_second_run(bundle):
    del bundle.mounts[1:]
    for _ in range(2):
        assert bundle.output("head -c 3 /dev/zero | wc -c") == "3"


def test_configured_devices(bundle):
    bundle.linux["devices"] = [
        {"path": "/dev/sub/zero", "type": "c", "major": 1, "minor": 5, "uid": 3, "gid": 4,
         "fileMode": stat.S_IFCHR | 0o640},
        {"path": "/opt/disk", "type": "b", "major": 240, "minor": 300},
        {"path": "/dev/pipe", "type": "p"},
        {"path": "/dev/full", "type": "u", "major": 1, "minor": 7, "fileMode": 0o600}]
    assert bundle.output("stat -c '%A %t:%T %u:%g' /dev/sub/zero /opt/disk /dev/pipe /dev/full") \
        .splitlines() == ["crw-r----- 1:5 3:4", "brw-rw-rw- f0:12c 0:0", "prw-rw-rw- 0:0 0:0",
                          "crw------- 1:7 0:0"]


def test_a_device_path_taken_by_another_file_is_an_error(bundle):
    bundle.linux["devices"] = [{"path": "/etc/passwd", "type": "c", "major": 1, "minor": 3}]
    bundle.refused("/etc/passwd")


def test_a_bound_dev_is_left_as_it_is(bundle, volume):
    bundle.mounts[1:3] = [bind(volume, "/dev")]
    assert bundle.output("ls /dev").split() == ["file", "inner"]


def test_a_read_only_dev_still_gets_its_devices(bundle):
    bundle.mounts[1]["options"].append("ro")
    assert bundle.output("echo >/dev/null && " + WRITABLE.format("/dev")) == "ro"


def test_masked_paths(bundle, volume):
    bundle.mounts.append(bind(volume, "/data"))
    script = "cat /data/file /proc/version; ls /data/inner; " + WRITABLE.format("/data/inner")
    assert "from the host" in bundle.output(script)
    bundle.linux["maskedPaths"] = ["/data/file", "/data/inner", "/data/inner", "/proc/version",
                                   "/missing"]
    assert bundle.output(script) == "ro"


def test_read_only_paths_keep_their_flags_and_submounts(bundle, volume):
    bundle.mounts.append(bind(volume, "/data", "nosuid", "noexec"))
    bundle.linux["readonlyPaths"] = ["/data", "/etc", "/missing"]
    assert bundle.output("ls /data/inner; " + WRITABLE.format("/data /etc /tmp")).split() == [
        "deep", "ro", "ro", "rw"]
    assert {"ro", "nosuid", "noexec"} <= set(table(bundle)["/data"].options)


def test_a_mount_in_the_place_of_a_configured_device_stands(bundle):
    bundle.linux["devices"] = [{"path": "/dev/random", "type": "c", "major": 1, "minor": 8}]
    bundle.mounts.append(bind("/dev/urandom", "/dev/random"))
    assert bundle.output("stat -c %t:%T /dev/random") == "1:9"


def test_only_the_images_own_ptmx_is_replaced(bundle, volume):
    del bundle.mounts[1:3]
    for folder in volume, bundle.rootfs / "dev":
        os.mknod(folder / "ptmx", stat.S_IFCHR, os.makedev(5, 2))
    assert bundle.output("readlink /dev/ptmx") == "pts/ptmx"
    (bundle.rootfs / "dev").rename(bundle.rootfs / "old")
    (bundle.rootfs / "dev").symlink_to("volume")
    bundle.mounts.append(bind(volume, "/volume"))
    bundle.run(["true"])
    assert stat.S_ISCHR((volume / "ptmx").lstat().st_mode)
