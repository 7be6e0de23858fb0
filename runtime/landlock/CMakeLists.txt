stockade_module(landlock FOLDERS . learn USES stockade_policy)
