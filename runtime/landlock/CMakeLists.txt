stockade_module(landlock FOLDERS . learn USES stockade_policy stockade_seccomp)
