_stockade() {
  local offers words current=$2
  # COMP_WORDS has --flag=value in three pieces.
  read -ra words <<<"${COMP_LINE:0:COMP_POINT-${#current}}"
  _stockade_offer "$current" "${words[@]}"
  mapfile -t COMPREPLY < <(compgen -W "${offers[*]%%:*}" -- "$current")
}
complete -o default -F _stockade stockade
