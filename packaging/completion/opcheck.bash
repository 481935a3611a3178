# bash completion for opcheck. The program itself knows its commands and options.

_opcheck() {
  local line=${COMP_LINE:0:COMP_POINT} words kind choice
  # shellcheck disable=SC2162  # A backslash must keep its space in the word
  read -a words <<<"$line"
  [[ $line == *[^\\][[:space:]] ]] && words+=("")
  # bash replaces only what follows the last = or :
  local kept=${words[-1]%"$2"}
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\t' read -r choice _; do COMPREPLY+=("${choice#"$kept"}"); done
  } < <("${1/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)
  if [[ $kind == files ]]; then
    compopt -o default
  elif [[ ${COMPREPLY[0]-} == *[=:] ]]; then
    compopt -o nospace
  fi
}

complete -F _opcheck opcheck
