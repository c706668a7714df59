#include "wire/rate.h"

#include "base/util.h"

#include <strings.h>

static const struct speed {
	enum link_speed speed;
	const char *name;
	uint32_t lane_mbps;
} speeds[] = {
	{ SPEED_SDR, "SDR", 2500 },      { SPEED_DDR, "DDR", 5000 },   { SPEED_QDR, "QDR", 10000 },
	{ SPEED_FDR10, "FDR10", 10000 }, { SPEED_FDR, "FDR", 14000 },  { SPEED_EDR, "EDR", 25000 },
	{ SPEED_HDR, "HDR", 50000 },     { SPEED_NDR, "NDR", 100000 }, { SPEED_XDR, "XDR", 200000 },
};

/* PathRecord:Rate, IBA vol. 1, 15.2.5.16 */
static const uint32_t mbps_by_code[] = {
	[2] = 2500,    [3] = 10000,   [4] = 30000,   [5] = 5000,    [6] = 20000,    [7] = 40000,
	[8] = 60000,   [9] = 80000,   [10] = 120000, [11] = 14000,  [12] = 56000,   [13] = 112000,
	[14] = 168000, [15] = 25000,  [16] = 100000, [17] = 200000, [18] = 300000,  [19] = 28000,
	[20] = 50000,  [21] = 400000, [22] = 600000, [23] = 800000, [24] = 1200000,
};

static const struct speed *find_speed(enum link_speed speed)
{
	static const struct speed unknown = { .name = "?" };

	for (size_t i = 0; i < ARRAY_SIZE(speeds); i++)
		if (speeds[i].speed == speed)
			return &speeds[i];
	return &unknown;
}

const char *speed_name(enum link_speed speed)
{
	return find_speed(speed)->name;
}

enum link_speed speed_from_name(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(speeds); i++)
		if (strcasecmp(speeds[i].name, name) == 0)
			return speeds[i].speed;
	return 0;
}

uint8_t width_to_code(unsigned lanes)
{
	static const uint8_t codes[] = { [1] = 1, [4] = 2, [8] = 4, [12] = 8, [2] = 16 };

	return lanes < ARRAY_SIZE(codes) ? codes[lanes] : 0;
}

uint32_t link_mbps(unsigned lanes, enum link_speed speed)
{
	return lanes * find_speed(speed)->lane_mbps;
}

uint8_t link_rate(unsigned lanes, enum link_speed speed)
{
	return rate_from_mbps(link_mbps(lanes, speed));
}

uint32_t rate_to_mbps(unsigned code)
{
	return code < ARRAY_SIZE(mbps_by_code) ? mbps_by_code[code] : 0;
}

uint8_t rate_from_mbps(uint64_t mbps)
{
	uint8_t best = 0;

	for (unsigned code = 0; code < ARRAY_SIZE(mbps_by_code); code++)
		if (mbps_by_code[code] <= mbps && mbps_by_code[code] > mbps_by_code[best])
			best = (uint8_t)code;
	return best;
}
