# bash completion for softband. `softband complete` knows the commands, flags, settings and hosts.

# Completes the command line that begins at words[$1].
_softband_program() {
	# bash splits COMP_WORDS at = and : too, so the same word has a later index there.
	local before offset
	printf -v before %s "${words[@]:0:$1}"
	for ((offset = 0; ${#before} && offset < COMP_CWORD; offset++)); do
		before=${before:${#COMP_WORDS[offset]}}
	done
	_command_offset "$offset"
}

_softband() {
	local cur prev words cword
	_init_completion -n =: || return

	local program=${words[0]} kind text quoted lines line
	[[ $program == \~/* ]] && program=$HOME${program#\~}
	mapfile -t lines < <("$program" complete -- "${words[@]:1:cword-1}" "$cur" 2>/dev/null)

	# bash replaces only what follows the last = or : that is not quoted.
	local breaks=${COMP_WORDBREAKS//[^=:]/} kept=
	[[ $breaks && $cur =~ ^(.*[^\\][$breaks]) ]] && kept=${BASH_REMATCH[1]}

	for line in "${lines[@]}"; do
		kind=${line%% *} text=${line#* }
		case $kind in
		program)
			_softband_program "$text"
			return
			;;
		file)
			cur=${cur#"$text"}
			_filedir
			return
			;;
		word)
			printf -v quoted %q "$text"
			[[ $quoted == "$cur"* ]] && COMPREPLY+=("${quoted#"$kept"}")
			;;
		esac
	done
	[[ ${COMPREPLY-} == *[=:/] ]] && compopt -o nospace
	return 0
} && complete -F _softband softband
