/* What a disk says about itself. Offsets are those of the tables in SPC-4 and SBC-3. */
#include "ulp/srp/scsi_commands.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define VENDOR "softband"
#define PRODUCT "SRP disk        "

enum {
	NO_UNIT_HERE = 0x7f,
	PAGE_HEADER = 4,
	SERIAL_SIZE = 16,
	HOLE_SIZE = 4096, /* the least that file systems deallocate */
	MODE_CHANGEABLE = 1,
	MODE_SAVED = 3,
};

static size_t refuse(struct scsi_job *job, uint32_t sense)
{
	job->sense = sense;
	return 0;
}

static size_t standard_inquiry(uint8_t *data)
{
	enum {
		SIZE = 74
	};
	static const uint16_t STANDARDS[] = { 0x00a0, 0x0940, 0x0460, 0x04c0 };
	static const uint8_t NAMES[] = VENDOR PRODUCT "1   ";

	data[2] = 0x06; /* SPC-4 */
	data[3] = 0x12; /* hierarchical LUNs, response format 2 */
	data[4] = SIZE - 5;
	data[7] = 0x02; /* command queuing */
	memcpy(data + 8, NAMES, sizeof(NAMES) - 1);
	for (size_t i = 0; i < ARRAY_SIZE(STANDARDS); i++) /* SAM-5, SRP, SPC-4, SBC-3 */
		scsi_put(data + 58 + 2 * i, 2, STANDARDS[i]);
	return SIZE;
}

static size_t identification(const struct disk *disk, uint8_t *page)
{
	page[4] = 0x01; /* binary */
	page[5] = 0x03; /* an NAA name of the unit */
	page[7] = 8;
	scsi_put(page + 8, 8, UINT64_C(3) << 60 | disk->identity >> 4); /* locally assigned */
	page[16] = 0x02;                                                /* ASCII */
	page[17] = 0x01;                                                /* a vendor's own name */
	page[19] = (uint8_t)sprintf((char *)page + 20, VENDOR "%016" PRIx64, disk->identity);
	return 20U + page[19];
}

static size_t block_limits(const struct disk *disk, uint8_t *page)
{
	page[4] = 0x01; /* a WRITE SAME of no blocks is refused */
	scsi_put(page + 8, 4, INT32_MAX / disk->block_size);
	scsi_put(page + 20, 4, SCSI_FILL_BLOCKS_MAX);
	scsi_put(page + 24, 4, SCSI_UNMAP_RANGES_MAX);
	scsi_put(page + 28, 4, MAX(HOLE_SIZE / disk->block_size, 1));
	scsi_put(page + 36, 8, SCSI_FILL_BLOCKS_MAX);
	return 64;
}

/* Zero for a page that we do not have. */
static size_t vital_page(const struct disk *disk, uint8_t code, uint8_t *page)
{
	static const uint8_t PAGES[] = { SCSI_VPD_PAGES,           SCSI_VPD_SERIAL,
		                         SCSI_VPD_IDENTIFICATION,  SCSI_VPD_LIMITS,
		                         SCSI_VPD_CHARACTERISTICS, SCSI_VPD_PROVISIONING };

	switch (code) {
	case SCSI_VPD_PAGES:
		memcpy(page + PAGE_HEADER, PAGES, sizeof(PAGES));
		return PAGE_HEADER + sizeof(PAGES);
	case SCSI_VPD_SERIAL:
		sprintf((char *)page + PAGE_HEADER, "%016" PRIx64, disk->identity);
		return PAGE_HEADER + SERIAL_SIZE;
	case SCSI_VPD_IDENTIFICATION:
		return identification(disk, page);
	case SCSI_VPD_LIMITS:
		return block_limits(disk, page);
	case SCSI_VPD_CHARACTERISTICS:
		page[5] = 1; /* it does not rotate */
		return 64;
	case SCSI_VPD_PROVISIONING:
		page[5] = 0xe4; /* UNMAP and both WRITE SAMEs unmap; such blocks read as zeros */
		page[6] = 0x02; /* thin */
		return 8;
	default:
		return 0;
	}
}

size_t scsi_report_inquiry(struct scsi_job *job)
{
	uint8_t *data = job->buffer;
	const uint8_t code = job->cdb[2];

	data[0] = job->disk ? 0 : NO_UNIT_HERE;
	if (!(job->cdb[1] & SCSI_CDB_EVPD))
		return code ? refuse(job, SENSE_INVALID_FIELD_IN_CDB) : standard_inquiry(data);
	if (!job->disk)
		return refuse(job, SENSE_NO_SUCH_LUN);
	const size_t size = vital_page(job->disk, code, data);

	if (!size)
		return refuse(job, SENSE_INVALID_FIELD_IN_CDB);
	data[1] = code;
	scsi_put(data + 2, 2, size - PAGE_HEADER);
	return size;
}

/* Sense goes out with each response, so none is ever left to ask for. */
size_t scsi_report_sense(struct scsi_job *job)
{
	scsi_sense_encode(job->disk ? SENSE_NONE : SENSE_NO_SUCH_LUN, job->buffer);
	return SCSI_SENSE_SIZE;
}

static size_t block_descriptor(const struct disk *disk, bool is_long, uint8_t *data)
{
	if (is_long) {
		scsi_put(data, 8, disk->blocks);
		scsi_put(data + 12, 4, disk->block_size);
		return 16;
	}
	scsi_put(data, 4, MIN(disk->blocks, UINT32_MAX));
	scsi_put(data + 5, 3, disk->block_size);
	return 8;
}

static size_t mode_pages(uint8_t code, bool values, uint8_t *data)
{
	static const uint8_t PAGES[][20] = {
		{ SCSI_MODE_CACHING, 18, 0x04 }, /* the write cache is on */
		/* Commands may be reordered, and those that another initiator aborts are told. */
		{ SCSI_MODE_CONTROL, 10, 0, 0x10, 0, 0x40, 0, 0, 0xff, 0xff },
	};
	size_t size = 0;

	for (size_t i = 0; i < ARRAY_SIZE(PAGES); i++) {
		if (code != PAGES[i][0] && code != SCSI_MODE_ALL)
			continue;
		memcpy(data + size, PAGES[i], values ? 2U + PAGES[i][1] : 2);
		size += 2U + PAGES[i][1];
	}
	return size;
}

size_t scsi_report_modes(struct scsi_job *job)
{
	const uint8_t *cdb = job->cdb;
	const size_t width = cdb[0] == SCSI_MODE_SENSE_10 ? 2 : 1, header = 4 * width;
	const unsigned control = cdb[2] >> 6;
	const bool is_long = cdb[1] & 0x10;
	uint8_t *data = job->buffer;

	if (control == MODE_SAVED)
		return refuse(job, SENSE_SAVING_UNSUPPORTED);
	const size_t descriptor =
		cdb[1] & 0x08 ? 0 : block_descriptor(job->disk, is_long, data + header);
	const size_t pages = mode_pages(cdb[2] & SCSI_MODE_ALL, control != MODE_CHANGEABLE,
	                                data + header + descriptor);

	if (!pages || (cdb[3] && cdb[3] != 0xff)) /* no subpages */
		return refuse(job, SENSE_INVALID_FIELD_IN_CDB);
	scsi_put(data, width, header + descriptor + pages - width);
	data[width + 1] = SCSI_MODE_DPOFUA | (job->disk->read_only ? SCSI_MODE_WRITE_PROTECTED : 0);
	if (descriptor && is_long)
		data[4] = 1;
	scsi_put(data + header - width, width, descriptor);
	return header + descriptor + pages;
}

size_t scsi_report_capacity_10(struct scsi_job *job)
{
	scsi_put(job->buffer, 4, MIN(job->disk->blocks - 1, UINT32_MAX));
	scsi_put(job->buffer + 4, 4, job->disk->block_size);
	return 8;
}

size_t scsi_report_capacity_16(struct scsi_job *job)
{
	scsi_put(job->buffer, 8, job->disk->blocks - 1);
	scsi_put(job->buffer + 8, 4, job->disk->block_size);
	job->buffer[14] = SCSI_CAPACITY_THIN | 0x40; /* unmapped blocks read as zeros */
	return 32;
}

size_t scsi_report_luns(struct scsi_job *job)
{
	enum {
		WELL_KNOWN_ONLY = 1,
		EVERY_KIND = 2
	};
	const size_t count = job->cdb[2] == WELL_KNOWN_ONLY ? 0 : job->units->count;

	if (job->cdb[2] > EVERY_KIND)
		return refuse(job, SENSE_INVALID_FIELD_IN_CDB);
	scsi_put(job->buffer, 4, 8 * count);
	for (uint32_t i = 0; i < count; i++)
		scsi_put(job->buffer + 8 + 8 * i, 8, scsi_lun_encode(i));
	return 8 + 8 * count;
}

static size_t every_opcode(uint8_t *data)
{
	scsi_put(data, 4, 8 * SCSI_COMMAND_COUNT);
	for (size_t i = 0; i < SCSI_COMMAND_COUNT; i++) {
		uint8_t *entry = data + 4 + 8 * i;

		entry[0] = SCSI_COMMANDS[i].opcode;
		entry[3] = SCSI_COMMANDS[i].service_action;
		entry[5] = entry[3] != 0;
		entry[7] = (uint8_t)scsi_cdb_size(entry[0]);
	}
	return 4 + 8 * SCSI_COMMAND_COUNT;
}

static size_t one_opcode(const struct scsi_command *command, uint8_t *data)
{
	data[1] = command ? 0x03 : 0x01; /* supported as the standard says, or not at all */
	if (!command)
		return 4;
	const size_t size = scsi_cdb_size(command->opcode);
	uint8_t *usage = data + 4;

	data[3] = (uint8_t)size;
	usage[0] = command->opcode;
	usage[1] = command->service_action ?: command->options;
	if (command->count_size)
		memset(usage + 2, 0xff, command->count_at + command->count_size - 2U);
	return 4 + size;
}

size_t scsi_report_opcodes(struct scsi_job *job)
{
	enum {
		ALL,
		BY_OPCODE,
		BY_SERVICE_ACTION,
		BY_EITHER
	};
	const uint8_t how = job->cdb[2], opcode = job->cdb[3];
	const struct scsi_command *command =
		scsi_find_command(opcode, (uint16_t)scsi_get(job->cdb + 4, 2));

	if (how == ALL)
		return every_opcode(job->buffer);
	if (how > BY_EITHER || (how == BY_OPCODE && scsi_has_service_actions(opcode)) ||
	    (how == BY_SERVICE_ACTION && command && !command->service_action))
		return refuse(job, SENSE_INVALID_FIELD_IN_CDB);
	return one_opcode(command, job->buffer);
}
