stockade_module(bundle FOLDERS annotations compile spec validate
  USES stockade_jail stockade_policy stockade_seccomp stockade_sys)
