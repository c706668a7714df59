/*
 * Asking a unit what it is, after every login. Commands are reissued only to the disk that they
 * were meant for: a target may have come back with another.
 */
#include "ulp/srp/volume.h"

#include <errno.h>

enum {
	ANSWER_SIZE = 252,
	BLOCK_SIZE_MAX = 64 * 1024,
};

/* Offsets are those of the tables in SPC-4 and SBC-3. What did not come reads as zeros. */
static void read_inquiry(struct volume_info *info, const uint8_t *data)
{
	info->is_disk = data[0] == 0;
}

static void read_capacity_10(struct volume_info *info, const uint8_t *data)
{
	info->blocks = scsi_get(data, 4) + 1;
	info->block_size = (uint32_t)scsi_get(data + 4, 4);
}

static void read_capacity_16(struct volume_info *info, const uint8_t *data)
{
	info->blocks = scsi_get(data, 8) + 1;
	info->block_size = (uint32_t)scsi_get(data + 8, 4);
	info->is_thin = data[14] & SCSI_CAPACITY_THIN;
}

static void read_modes(struct volume_info *info, const uint8_t *data)
{
	info->read_only = data[2] & SCSI_MODE_WRITE_PROTECTED;
	info->has_fua = data[2] & SCSI_MODE_DPOFUA;
}

static void read_serial(struct volume_info *info, const uint8_t *data)
{
	memcpy(info->serial, data + 4, MIN(scsi_get(data + 2, 2), sizeof(info->serial)));
}

static void read_limits(struct volume_info *info, const uint8_t *data)
{
	if (scsi_get(data + 8, 4))
		info->transfer_max = (uint32_t)scsi_get(data + 8, 4);
	if (info->is_thin && scsi_get(data + 24, 4))
		info->unmap_max = (uint32_t)scsi_get(data + 20, 4);
	info->write_same_max = (uint32_t)MIN(scsi_get(data + 36, 8), UINT32_MAX);
}

static void read_provisioning(struct volume_info *info, const uint8_t *data)
{
	if (!(data[5] & 0x80))
		info->unmap_max = 0;
	/* Only if unmapped blocks read as zeros. */
	info->write_same_unmaps = data[5] & 0x40 && data[5] & 0x04;
}

#define PAGE(code)                                                                                 \
	{                                                                                          \
		SCSI_INQUIRY, SCSI_CDB_EVPD, code, 0, ANSWER_SIZE                                  \
	}

static const struct question {
	uint8_t cdb[SRP_CDB_SIZE];
	bool required;
	void (*read)(struct volume_info *info, const uint8_t *data);
} QUESTIONS[] = {
	{ { SCSI_INQUIRY, 0, 0, 0, ANSWER_SIZE }, true, read_inquiry },
	{ { SCSI_READ_CAPACITY_10 }, true, read_capacity_10 },
	{ { SCSI_SERVICE_ACTION_IN, SCSI_READ_CAPACITY_16, [13] = 32 }, false, read_capacity_16 },
	{ { SCSI_MODE_SENSE_6, 0, SCSI_MODE_ALL, 0, ANSWER_SIZE }, false, read_modes },
	{ PAGE(SCSI_VPD_SERIAL), false, read_serial },
	{ PAGE(SCSI_VPD_LIMITS), false, read_limits },
	{ PAGE(SCSI_VPD_PROVISIONING), false, read_provisioning },
};

static void ask(struct volume *volume)
{
	memset(volume->answer->bytes, 0, ANSWER_SIZE);
	memcpy(volume->question.cdb, QUESTIONS[volume->step].cdb, SRP_CDB_SIZE);
	srp_initiator_ask(&volume->initiator, &volume->question);
}

static int check_info(const struct volume *volume, struct error *err)
{
	const struct volume_info *found = &volume->found, *known = &volume->info;
	const uint32_t size = found->block_size;

	if (!size || size & (size - 1) || size > BLOCK_SIZE_MAX || found->blocks > INT64_MAX / size)
		return fail(err, EIO, "the disk has an impossible size, in blocks of %u bytes",
		            size);
	if (known->block_size && (size != known->block_size || found->blocks < known->blocks ||
	                          memcmp(found->serial, known->serial, sizeof(known->serial))))
		return fail(err, EIO,
		            "the target has come back with another disk, or a smaller one");
	return 0;
}

static int take_answer(struct volume *volume, struct error *err)
{
	const struct question *question = &QUESTIONS[volume->step];
	const int result = volume_check_status(volume, &volume->question, err);

	if (!result)
		question->read(&volume->found, volume->answer->bytes);
	else if (question->required ||
	         scsi_sense_key(volume->question.sense) != SCSI_KEY_ILLEGAL_REQUEST)
		return result;
	if (!volume->found.is_disk)
		return fail(err, ENXIO, "the target has no disk at LUN %u",
		            scsi_lun_decode(volume->initiator.lun));
	return ++volume->step == ARRAY_SIZE(QUESTIONS) ? check_info(volume, err) : 0;
}

static void answered(struct srp_command *command)
{
	struct volume *volume = container_of(command, struct volume, question);
	struct error err;
	const int result =
		volume_should_retry(command, &volume->retries) ? 0 : take_answer(volume, &err);

	if (result) {
		srp_initiator_fail(&volume->initiator, -result, err.text);
	} else if (volume->step < ARRAY_SIZE(QUESTIONS)) {
		ask(volume);
	} else {
		/* Requests that are under way were checked against the first properties. */
		if (!volume->info.block_size)
			volume->info = volume->found;
		srp_initiator_start(&volume->initiator);
	}
}

void volume_scan(struct srp_initiator *initiator)
{
	struct volume *volume = container_of(initiator, struct volume, initiator);

	if (!volume->answer)
		volume->answer = srp_memory_create(initiator->waiter->stack, &initiator->pd,
		                                   ANSWER_SIZE, SRP_FOR_PEER_RDMA);
	if (!volume->answer) {
		srp_initiator_fail(initiator, ENOMEM, "cannot register a buffer");
		return;
	}
	volume->found = (struct volume_info){ .transfer_max = UINT16_MAX };
	volume->step = volume->retries = 0;
	volume->question = (struct srp_command){
		.memory = volume->answer,
		.data = srp_memory_range(volume->answer, volume->answer->bytes, ANSWER_SIZE),
		.done = answered,
	};
	ask(volume);
}
