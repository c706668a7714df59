/*
 * The supervisor's capture socket: packets and commands of any size, with any descriptors.
 *
 * Only a whole command starts or stops a capture, libpcap reads from its file as many packets as
 * the answer says, and no descriptor is kept.
 */
#include "daemon/supervisor/capture_sink.h"
#include "fuzz.h"
#include "support/descriptors.h"
#include "support/input.h"
#include "unit/support/sim.h"

#include <errno.h>
#include <pcap/pcap.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct sim *sim;
static int tap, stray;

static struct capture_answer command(enum tap_verb verb, int file)
{
	struct capture_answer answer;

	assert_int_equal(capture_sink_ask(sim->directory, verb, file, EVERY_PORT, &answer), 0);
	return answer;
}

static uint64_t count_packets(int file)
{
	char message[PCAP_ERRBUF_SIZE];
	struct pcap_pkthdr *header;
	const u_char *bytes;
	uint64_t count = 0;
	int result;

	lseek(file, 0, SEEK_SET);
	pcap_t *reader = pcap_fopen_offline(fdopen(file, "r"), message);

	assert_non_null(reader);
	while ((result = pcap_next_ex(reader, &header, &bytes)) == 1)
		count++;
	assert_int_equal(result, PCAP_ERROR_BREAK);
	pcap_close(reader);
	return count;
}

/* The input has the start of the packet, and zeros follow. True if it has to be captured. */
static bool send_datagram(struct input *input, bool *stopped)
{
	struct tap_datagram datagram = { .time = input_u64(input), .verb = input_u8(input) };
	const unsigned attached = input_u8(input) % (ATTACHED_MAX + 1);
	const size_t size = input_u16(input) % sizeof(datagram);
	struct input start = input_piece(input, PACKET_HEADERS_MAX);
	struct packet packet;

	input_fill(&start, datagram.bytes, sizeof(datagram.bytes));
	/* These would end the thread, and start a capture into `stray`. */
	if (size == TAP_COMMAND_SIZE && (datagram.verb == TAP_END || datagram.verb == TAP_START))
		return false;
	send_with(tap, &datagram, size, (const int[]){ stray, stray, stray }, attached);
	*stopped |= size == TAP_COMMAND_SIZE && datagram.verb == TAP_STOP;
	return !*stopped && datagram.verb <= TAP_CORRUPTED_PACKET && size >= TAP_HEADER_SIZE &&
	       size <= TAP_HEADER_SIZE + PACKET_MAX &&
	       packet_decode(datagram.bytes, size - TAP_HEADER_SIZE, &packet,
	                     &(struct iovec){ 0 }) == 0;
}

/* libFuzzer looks for a hang by a signal, which must not fail a wait for the sink's thread. */
static void restart_after_alarms(void)
{
	struct sigaction action;

	sigaction(SIGALRM, NULL, &action);
	action.sa_flags |= SA_RESTART;
	sigaction(SIGALRM, &action, NULL);
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const unsigned descriptors = descriptors_open();
	const int file = memfd_create("capture", 0);
	uint64_t sound = 0;
	bool stopped = false;

	restart_after_alarms();
	sim->fabric.root->link_layer = input_u8(&input) % 2 ? LINK_ETHERNET : LINK_INFINIBAND;
	assert_int_equal(command(TAP_START, file).error, 0);
	while (input.left)
		sound += send_datagram(&input, &stopped);
	const struct capture_answer answer = command(TAP_STOP, -1);

	assert_int_equal(answer.error, stopped ? ESRCH : 0);
	assert_true(answer.packets >= sound);
	assert_int_equal(count_packets(file), answer.packets);
	/* The thread closes the socket for its answer only after it has answered. */
	for (unsigned looks = 0; descriptors_open() != descriptors; looks++) {
		assert_true(looks < 100000);
		usleep(50);
	}
}

static void start(void)
{
	static struct capture_sink *sink;
	static struct seed seed;
	uint8_t bytes[PACKET_MAX];

	sim = sim_start(NULL);
	sink = capture_sink_open(&sim->fabric, NULL);
	assert_non_null(sink);
	tap = tap_connect(sim->directory);
	stray = memfd_create("stray", 0);
	for (unsigned variant = 0; variant < 4 * (TAP_END + 1); variant++) {
		const struct packet packet = { .address.global = variant & 2,
			                       .opcode = IBV_OPCODE_RC_SEND_ONLY };
		const size_t size = packet_encode(&packet, bytes);

		seed_u8(&seed, variant & 1);
		seed_u64(&seed, SEC);
		seed_u8(&seed, (uint8_t)(variant / 4));
		seed_u8(&seed, 0);
		seed_u16(&seed, (uint16_t)(variant / 4 < TAP_START ? TAP_HEADER_SIZE + size
		                                                   : TAP_COMMAND_SIZE));
		seed_piece(&seed, bytes, size);
		/* The same verb again, cut short, and with descriptors that it has no use for. */
		seed_u64(&seed, SEC);
		seed_u8(&seed, (uint8_t)(variant / 4));
		seed_u8(&seed, ATTACHED_MAX);
		seed_u16(&seed, TAP_HEADER_SIZE + 1);
		seed_offer(&seed);
	}
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 512,
	.short_run = 1000,
};
