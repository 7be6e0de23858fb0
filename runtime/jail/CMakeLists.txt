stockade_module(jail FOLDERS . layers USES stockade_sys)
