/* Link widths and speeds, and the rate codes of path records (enum ibv_rate). */
#pragma once

#include <stdint.h>

/* The values are those of ibv_port_attr's active_speed_ex. */
enum link_speed {
	SPEED_SDR = 1,
	SPEED_DDR = 2,
	SPEED_QDR = 4,
	SPEED_FDR10 = 8,
	SPEED_FDR = 16,
	SPEED_EDR = 32,
	SPEED_HDR = 64,
	SPEED_NDR = 128,
	SPEED_XDR = 256,
};

/* "QDR", or "?". */
const char *speed_name(enum link_speed speed);
/* Ignores letter case. Zero if there is no such speed. */
enum link_speed speed_from_name(const char *name);

/* ibv_port_attr's active_width for 1, 2, 4, 8 or 12 lanes; zero for any other number. */
uint8_t width_to_code(unsigned lanes);

/* A link's nominal signalling rate: 40000 for 4x QDR. */
uint32_t link_mbps(unsigned lanes, enum link_speed speed);
/* A link's rate code. */
uint8_t link_rate(unsigned lanes, enum link_speed speed);

/* Codes are not in order of speed: compare them by this. Zero for a code that names no rate. */
uint32_t rate_to_mbps(unsigned code);
/* The code of the fastest rate within `mbps`; zero if there is none. */
uint8_t rate_from_mbps(uint64_t mbps);
