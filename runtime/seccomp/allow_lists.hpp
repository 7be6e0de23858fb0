// The calls that the built-in profiles allow with any arguments, as words. Each list adds to the
// one before. A name that an architecture lacks is skipped there.
#pragma once

#include <string_view>

namespace stockade::seccomp {

// The newest call that was considered for these lists. Any newer one fails with ENOSYS, on which
// C libraries fall back to an older call.
inline constexpr const char* newest_considered_call = "rseq_slice_yield";

// Memory, locks, time, signals, ending, and descriptors that are already open.
inline constexpr std::string_view vcpu_calls =
    "brk clock_gettime clock_gettime64 clock_nanosleep clock_nanosleep_time64 close exit "
    "exit_group futex futex_time64 getpid gettid gettimeofday madvise mremap munmap nanosleep "
    "read readv restart_syscall rt_sigprocmask rt_sigreturn sched_yield sigaltstack sigreturn "
    "tgkill write writev";

inline constexpr std::string_view vmm_calls =
    // Memory
    "get_mempolicy map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2 mlockall "
    "mmap mmap2 mprotect mseal msync munlock munlockall pkey_alloc pkey_free pkey_mprotect "
    "set_mempolicy "
    // Threads, and what a C library does to start
    "arch_prctl breakpoint cacheflush futex_requeue futex_wait futex_waitv futex_wake get_tls "
    "get_thread_area getcpu prctl riscv_flush_icache rseq rseq_slice_yield sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler "
    "set_robust_list set_thread_area set_tid_address set_tls "
    // Restricting oneself further
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp "
    // Facts about oneself and the machine
    "capget getegid getegid32 geteuid geteuid32 getgid getgid32 getgroups getgroups32 getpgid "
    "getpgrp getppid getpriority getrandom getresgid getresgid32 getresuid getresuid32 getrlimit "
    "getrusage getsid getuid getuid32 setrlimit sysinfo times ugetrlimit uname "
    // Signals and timers
    "alarm clock_getres clock_getres_time64 getitimer kill pause rt_sigaction rt_sigpending "
    "rt_sigqueueinfo rt_sigsuspend rt_sigtimedwait rt_sigtimedwait_time64 rt_tgsigqueueinfo "
    "setitimer sigaction sigpending sigprocmask sigsuspend time timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_gettime64 timer_settime timer_settime64 tkill "
    // Event loops
    "_newselect epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd "
    "eventfd2 pipe pipe2 poll ppoll ppoll_time64 pselect6 pselect6_time64 select signalfd "
    "signalfd4 timerfd_create timerfd_gettime timerfd_gettime64 timerfd_settime timerfd_settime64 "
    // Files
    "_llseek access arm_fadvise64_64 chdir chmod close_range copy_file_range creat dup dup2 dup3 "
    "faccessat faccessat2 fadvise64 fadvise64_64 fallocate fchdir fchmod fchmodat fchmodat2 "
    "fchown fchown32 fchownat fcntl fcntl64 fdatasync fgetxattr flistxattr flock fremovexattr "
    "fsetxattr fstat fstat64 fstatat64 fstatfs fstatfs64 fsync ftruncate ftruncate64 getcwd "
    "getdents getdents64 getxattr io_cancel io_destroy io_getevents io_pgetevents "
    "io_pgetevents_time64 io_setup io_submit ioctl lgetxattr link linkat listxattr llistxattr "
    "lseek lstat lstat64 mkdir mkdirat newfstatat open openat openat2 pread64 preadv preadv2 "
    "pwrite64 pwritev pwritev2 readahead readlink readlinkat rename renameat renameat2 rmdir "
    "sendfile sendfile64 splice stat stat64 statfs statfs64 statx symlink symlinkat "
    "sync_file_range sync_file_range2 truncate truncate64 umask unlink unlinkat utimensat "
    "utimensat_time64 "
    // Sockets that are already open
    "getpeername getsockname getsockopt recv recvfrom recvmmsg recvmmsg_time64 recvmsg send "
    "sendmmsg sendmsg sendto setsockopt shutdown";

inline constexpr std::string_view ordinary_calls =
    // Processes
    "execve execveat fork ioprio_get ioprio_set nice pidfd_open pidfd_send_signal prlimit64 "
    "sched_rr_get_interval sched_rr_get_interval_time64 sched_setaffinity sched_setattr "
    "sched_setparam sched_setscheduler setpgid setpriority setsid signal vfork wait4 waitid "
    "waitpid "
    // Identity: without capabilities these can only keep or lose it
    "capset setfsgid setfsgid32 setfsuid setfsuid32 setgid setgid32 setgroups setgroups32 "
    "setregid setregid32 setresgid setresgid32 setresuid setresuid32 setreuid setreuid32 setuid "
    "setuid32 "
    // Files
    "cachestat chown chown32 futimesat getxattrat inotify_add_watch inotify_init inotify_init1 "
    "inotify_rm_watch lchown lchown32 listxattrat lremovexattr lsetxattr mknod mknodat "
    "removexattr removexattrat setxattr setxattrat sync syncfs tee utime utimes "
    // New connections
    "accept accept4 bind connect listen socketcall "
    // System V and POSIX IPC
    "ipc mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedreceive_time64 mq_timedsend "
    "mq_timedsend_time64 mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop "
    "semtimedop_time64 shmat shmctl shmdt shmget";

}  // namespace stockade::seccomp
