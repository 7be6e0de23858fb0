local -a offers
_stockade_offer "$PREFIX" "${(@Q)words[1,CURRENT-1]}"
if ((${#offers})); then _describe stockade offers; else _files; fi
