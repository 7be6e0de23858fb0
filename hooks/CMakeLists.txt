stockade_module(hooks FOLDERS . USES stockade_sys)
