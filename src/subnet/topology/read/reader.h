/* What the readers of all formats share: lines, messages, and the words for LIDs and rates. */
#pragma once

#include "base/scan.h"
#include "subnet/topology/draft.h"

struct reader {
	struct draft *draft;
	struct scanner rest;
	uint32_t line; /* the number of the one last taken */
};

struct topology_format {
	/* Whether only this format has such a line. The first line that one claims decides. */
	bool (*claims)(struct scanner line);
	/* Reads the file from its start, and leaves nodes whose cables are joined. */
	int (*read)(struct reader *reader);
};

extern const struct topology_format ibnetdiscover_format, ports_report_format, iblinkinfo_format,
	lst_format, slurm_format;

/* Returns 1, or 0 after the last line, or -EINVAL. */
int reader_next(struct reader *reader, struct scanner *line);

/* Each describes a fault of the present line, and yields -EINVAL. */
#define reject(reader, ...) draft_fail((reader)->draft, (reader)->line, __VA_ARGS__)
int reader_expected(const struct reader *reader, struct scanner found, const char *what);

/* Each checks a number from the file, and stores it. */
int reader_take_lid(const struct reader *reader, uint64_t number, uint16_t *lid);
int reader_take_port(const struct reader *reader, uint64_t number, uint8_t *port);
/* Warns of a cable whose rate the tool printed as question marks. */
void reader_assume_rate(const struct reader *reader, uint8_t width, enum link_speed speed);

/* Such as "[root@head ~]# ls". */
bool line_is_prompt(struct scanner line);
/* A blank line, a comment, a prompt, or what the tools print on standard error. */
bool line_is_aside(struct scanner line);

bool scan_any(struct scanner *line, const char *const *words);
#define scan_one_of(line, ...) scan_any(line, (const char *const[]){ __VA_ARGS__, NULL })
/* With its 0x, which tells it from a LID. */
bool scan_guid(struct scanner *line, uint64_t *guid);
/* "4x". Zero, without moving, for anything else. */
uint8_t scan_width(struct scanner *line);
/* "??", from a tool that is older than the link. */
bool scan_unknown_width(struct scanner *line);
/* Takes a word such as "QDR", or a lane's Gb/s such as "25.78125". Zero if it is no speed. */
enum link_speed scan_speed(struct scanner *line);
