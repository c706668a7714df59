# Finishes lowdown's roff. It takes a whole page at once: run it with sed -E -z.

# Commands and keys must not be hyphenated or stretched. The macros restore hyphenation from HY.
s/\n\.TH [^\n]*/&\n.nr HY 0\n.nh\n.ad l/

# whatis wants a heading on its macro's line.
s/\n(\.S[HS])\n/\n\1 /g

# A definition is a tagged paragraph.
s/\n\.LP\n([^\n]*)\n\.if n \\\n\.sp -1v\n\.if t \\\n\.sp -0\.25v\n\.IP "" 5n/\n.TP\n\1/g

# A terminal has no typewriter font.
s/\\fC/\\fB/g
s/\\f\(C([BI])/\\f\1/g

# Set examples off from the text.
s/\n\.EX\n/\n.RS 4\n.EX\n/g
s/\n\.EE\n/\n.EE\n.RE\n/g
