stockade_module(vm FOLDERS . guest
  USES stockade_cgroup stockade_jail stockade_policy stockade_seccomp stockade_sys)
