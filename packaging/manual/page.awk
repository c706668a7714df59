# Fits a document's Markdown to a manual page. A link becomes a reference to another page, and a table
# that is too wide for a terminal becomes a list. `generate` sets `document`, and `index` in the
# environment.

BEGIN {
	TABLE_WIDTH = 66
	count = split(ENVIRON["index"], lines, "\n")
	for (i = 1; i <= count; i++) {
		split(lines[i], words, " ")
		page[words[1]] = "**" words[2] "**(" words[3] ")"
	}
	if (document != "commands.md")
		refer("commands.md")
}

function refer(file,    name) {
	name = (file in page) ? page[file] : "*share/doc/softband/docs/" file "*"
	if (!(file in referred))
		see_also = see_also (see_also == "" ? "" : ", ") name
	referred[file] = 1
	return name
}

function link(text, target,    file) {
	file = target
	sub(/#.*/, "", file)
	if (target ~ /^https?:/)
		return "[" text "](" target ")"
	if (file == "" || file == document)
		return text
	# A link whose text is only the document's name is no part of the sentence.
	if (text == file || (tolower(text) ".md" == file && text !~ /.[A-Z]/))
		return refer(file)
	return text " (see " refer(file) ")"
}

function with_references(line,    done, parts) {
	while (match(line, /\[[^][]*\]\([^()]*\)/)) {
		done = done substr(line, 1, RSTART - 1)
		split(substr(line, RSTART + 1, RLENGTH - 2), parts, /\]\(/)
		line = substr(line, RSTART + RLENGTH)
		done = done link(parts[1], parts[2])
	}
	return done line
}

function plain(text) {
	gsub(/`|\*\*/, "", text)
	return text
}

function add_row(line,    parts, column, text) {
	gsub(/\\\|/, "\001", line)
	columns = split(line, parts, "|") - 2
	rows++
	for (column = 1; column <= columns; column++) {
		text = parts[column + 1]
		gsub(/^ +| +$/, "", text)
		gsub("\001", "|", text)
		cell[rows, column] = text
		if (rows == 1 || length(plain(text)) > width[column])
			width[column] = length(plain(text))
	}
}

function print_grid(total,    row, column, line) {
	print "```"
	for (row = 1; row <= rows; row++) {
		line = ""
		for (column = 1; column <= columns; column++)
			line = line sprintf("%-" (width[column] + 2) "s", plain(cell[row, column]))
		sub(/ +$/, "", line)
		print line
		if (row == 1) {
			line = sprintf("%" total "s", "")
			gsub(/ /, "-", line)
			print line
		}
	}
	print "```"
}

function print_list(    row, column, body) {
	if (columns == 2 && !is_obvious(2))
		print "*" plain(cell[1, 1]) "*\n: *" plain(cell[1, 2]) "*\n"
	for (row = 2; row <= rows; row++) {
		body = ""
		for (column = 2; column <= columns; column++)
			if (cell[row, column] != "")
				body = body (body == "" ? "" : "  \n  ") label(column) cell[row, column]
		print label(1) cell[row, 1] (body == "" ? "" : "\n: " body) "\n"
	}
}

function is_obvious(column) {
	return cell[1, column] ~ /^(|Key|Variable|Option|Meaning|Value|Content)$/
}

function label(column) {
	if (columns == 2 || is_obvious(column))
		return ""
	return "*" plain(cell[1, column]) ":* "
}

function end_table(    column, total) {
	if (!rows)
		return
	for (column = 1; column <= columns; column++)
		total += width[column] + 2
	if (total - 2 <= TABLE_WIDTH)
		print_grid(total - 2)
	else
		print_list()
	rows = 0
}

/^```/ { fenced = !fenced }

/^\|/ && !fenced {
	if ($0 !~ /^[-|]+$/)
		add_row(with_references($0))
	next
}

{ end_table() }

fenced || /^    / {
	print
	next
}

# What follows the name, before any heading of its own, is the description.
NR > 3 && NF && !begun {
	begun = 1
	if (!/^#/)
		print "## DESCRIPTION\n"
}

/^## / {
	print (/[.`]/ ? $0 : toupper($0))
	next
}

{ print with_references($0) }

END {
	end_table()
	if (document == "commands.md")
		for (i = 1; i <= count; i++)
			if (split(lines[i], words, " ") && words[1] != document)
				refer(words[1])
	print "\n## SEE ALSO\n\n" see_also
}
