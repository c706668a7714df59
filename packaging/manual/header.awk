# Turns a C header into Markdown: each run of declarations as code, then the comment that led it.

function flush() {
	if (code != "")
		print "\n```\n" code "```"
	if (prose != "")
		print "\n" prose
	code = prose = ""
}

/^#|^extern "C"|^}$/ { next }

/^\/\*/ {
	flush()
	in_comment = 1
}

in_comment {
	in_comment = !sub(/ *\*\/$/, "")
	sub(/^(\/| )\* ?/, "")
	prose = prose $0 "\n"
	next
}

/^$/ {
	flush()
	next
}

{ code = code $0 "\n" }

END { flush() }
