stockade_module(bundle FOLDERS compile spec validate
  USES stockade_cgroup stockade_hooks stockade_jail stockade_landlock stockade_seccomp stockade_sys)
