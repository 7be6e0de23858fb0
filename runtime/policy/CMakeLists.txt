stockade_module(policy FOLDERS . USES stockade_sys)
