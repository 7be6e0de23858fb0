# shellcheck shell=bash disable=SC2154 # _stockade_describe and the caller set the variables.

# _stockade_offer CURRENT_WORD PROGRAM EARLIER_WORD...
# Sets `offers` to WORD:DESCRIPTION pairs, or to nothing where a file name is the best guess.
_stockade_offer() {
  local current=$1 program=$2 typed=stockade skip=0 operand_count=0 root='' previous='' word
  local commands flags value_counts operands
  shift 2
  offers=()
  _stockade_describe "$typed"
  for word; do
    if ((skip)); then
      skip=$((skip - 1))
      [[ $previous != --root ]] || root=$word
    elif [[ $word == -- ]]; then
      return
    elif [[ $word == --root=* ]]; then
      root=${word#*=}
    elif [[ $value_counts == *" $word="* ]]; then
      skip=${value_counts#*" $word="}
      skip=${skip%% *}
    elif [[ $word != -* ]]; then
      if _stockade_describe "$typed $word"; then typed+=" $word"; else ((++operand_count)); fi
    fi
    previous=$word
  done
  if ((skip)); then
    return
  elif [[ $current == -* ]]; then
    offers=("${flags[@]}")
  elif ((operand_count == 0)) && [[ $operands == ID* ]]; then
    for word in $("$program" "--root=$root" list --quiet 2>/dev/null); do offers+=("$word"); done
  elif ((operand_count == 0)); then
    offers=("${commands[@]}")
  fi
}
