stockade_module(bundle FOLDERS annotations compile spec validate
  USES stockade_egress stockade_jail stockade_policy stockade_seccomp stockade_sys)
