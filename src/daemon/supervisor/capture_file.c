/* Wireshark 4.0 does not know pcap's own link type for InfiniBand, so packets go in ERF records. */
#include "daemon/supervisor/capture_file.h"

#include "base/sys.h"
#include "loop/control.h"
#include "wire/crc.h"
#include "wire/field.h"
#include "wire/roce.h"

#include <errno.h>
#include <libdeflate.h>
#include <pcap/pcap.h>
#include <poll.h>
#include <unistd.h>

#define STALL_STEP (50 * MSEC)

enum {
	ERF_HEADER_SIZE = 16,
	ERF_TYPE_INFINIBAND = 21,
	ERF_VARYING_LENGTH = 0x04,
	RECORD_MAX = ERF_HEADER_SIZE + PACKET_SEALED_MAX,
};

struct erf_header {
	__le64 time; /* seconds, with 32 bits of fraction */
	uint8_t type, flags;
	uint16_t record_length, wire_length;
};

/* clang-format off */
/*                                        byte, bit, width */
static const struct field erf_header[] = {
	FIELD_BYTES(struct erf_header, time,    0),
	FIELD(struct erf_header, type,          8, 0,  8),
	FIELD(struct erf_header, flags,         9, 0,  8),
	FIELD(struct erf_header, record_length, 10, 0, 16),
	FIELD(struct erf_header, wire_length,   14, 0, 16),
};
/* clang-format on */

/* A reader may take its time while the capture runs, but must not hold up its end for ever. */
static ssize_t write_bytes(void *cookie, const char *bytes, size_t size)
{
	const struct capture_file *file = cookie;
	nsec_t stalled = 0;
	size_t done = 0;

	while (done < size && !file->error) {
		const long written = sys(write, file->fd, bytes + done, size - done);

		if (written >= 0) {
			done += (size_t)written;
			stalled = 0;
		} else if (written != -EAGAIN || stalled >= CAPTURE_STALL_MAX) {
			errno = written == -EAGAIN ? ETIMEDOUT : (int)-written;
			break;
		} else if (control_await(file->fd, POLLOUT, STALL_STEP) < 0 && *file->stopping) {
			stalled += STALL_STEP;
		}
	}
	return (ssize_t)done;
}

static int close_descriptor(void *cookie)
{
	return close(((const struct capture_file *)cookie)->fd);
}

int capture_file_open(struct capture_file *file, int fd, bool ethernet,
                      const _Atomic bool *stopping)
{
	FILE *stream = fopencookie(
		file, "w",
		(cookie_io_functions_t){ .write = write_bytes, .close = close_descriptor });
	pcap_t *format = ethernet ? pcap_open_dead(DLT_EN10MB, ROCE_FRAME_MAX)
	                          : pcap_open_dead(DLT_ERF, RECORD_MAX);

	*file = (struct capture_file){ .fd = fd, .ethernet = ethernet, .stopping = stopping };
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	if (stream && format)
		file->dumper = pcap_dump_fopen(format, stream); /* closes it on failure */
	else if (stream)
		fclose(stream);
	else
		close(fd);
	if (format)
		pcap_close(format);
	if (!file->dumper)
		return -ENOMEM;
	capture_file_flush(file);
	return file->error ? capture_file_close(file) : 0;
}

/* A corrupted packet keeps its VCRC right, as when a switch's memory has flipped the bit. */
static size_t seal(uint8_t *bytes, size_t size, bool corrupted)
{
	size = crc_append_invariant(bytes, size);
	if (corrupted)
		bytes[size - 1] ^= 1;
	return crc_append_variant(bytes, size);
}

static void dump(struct capture_file *file, const uint8_t *bytes, uint32_t size)
{
	const struct pcap_pkthdr header = {
		.ts = { (time_t)(file->latest / SEC), (suseconds_t)(file->latest % SEC / USEC) },
		.caplen = size,
		.len = size,
	};

	pcap_dump((u_char *)file->dumper, &header, bytes);
	if (ferror(pcap_dump_file(file->dumper)))
		file->error = errno;
	else
		file->packets++;
}

static void write_record(struct capture_file *file, const uint8_t *bytes, size_t size)
{
	const nsec_t seconds = file->latest / SEC, fraction = file->latest % SEC;
	const struct erf_header erf = {
		.time = htole64(seconds << 32 | (fraction << 32) / SEC),
		.type = ERF_TYPE_INFINIBAND,
		.flags = ERF_VARYING_LENGTH,
		.record_length = (uint16_t)(ERF_HEADER_SIZE + size),
		.wire_length = (uint16_t)size,
	};
	uint8_t record[RECORD_MAX];

	memset(record, 0, ERF_HEADER_SIZE);
	FIELDS_ENCODE(erf_header, &erf, record);
	memcpy(record + ERF_HEADER_SIZE, bytes, size);
	dump(file, record, erf.record_length);
}

static void write_frame(struct capture_file *file, const uint8_t *bytes, size_t size,
                        bool corrupted)
{
	uint8_t frame[ROCE_FRAME_MAX];
	struct packet packet;
	struct iovec part;

	if (packet_decode(bytes, size, &packet, &part) < 0)
		return;
	size = roce_encode_frame(libdeflate_crc32, &packet, frame);
	frame[size - 1] ^= corrupted;
	dump(file, frame, (uint32_t)size);
}

void capture_file_write(struct capture_file *file, struct tap_datagram *datagram, size_t size)
{
	const size_t headers =
		LRH_SIZE + (packet_has_grh(datagram->bytes) ? GRH_SIZE : 0) + BTH_SIZE;

	if (!file->dumper || file->error || size < headers)
		return;
	/* Two senders may read the clock in one order and send in the other. */
	file->latest = MAX(file->latest, datagram->time);
	const bool corrupted = datagram->verb == TAP_CORRUPTED_PACKET;

	if (file->ethernet)
		write_frame(file, datagram->bytes, size, corrupted);
	else
		write_record(file, datagram->bytes, seal(datagram->bytes, size, corrupted));
}

void capture_file_flush(struct capture_file *file)
{
	if (file->dumper && !file->error && pcap_dump_flush(file->dumper) < 0)
		file->error = errno;
}

int capture_file_close(struct capture_file *file)
{
	capture_file_flush(file);
	pcap_dump_close(file->dumper);
	file->dumper = NULL;
	return -file->error;
}
