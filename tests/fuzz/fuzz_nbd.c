/*
 * Bytes from two NBD clients, for a disk whose requests end in any order, or fail.
 *
 * A write to the disk has its operation's bytes, and outside those what the disk holds at that
 * moment: reading and writing back a block never undoes another change. In the end nothing is held.
 */
#include "fuzz.h"
#include "nbd/client.h"
#include "support/input.h"
#include "unit/support/sim.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
	BLOCK_SIZE = 512,
	DISK_SIZE = 32 * BLOCK_SIZE,
	PAGES = 4,
	CLIENTS = 2,
	PIECE_MAX = 1024,
};

enum trait {
	READ_ONLY = 1,
	NO_TRIM = 2,
	NO_ZERO = 4,
};

enum step {
	SEND,
	SEND_AGAIN,
	END_REQUEST,
	FAIL_REQUEST,
	TAKE_REPLIES,
	HANG_UP,
	STEPS,
};

static uint8_t traits, content[DISK_SIZE], pages[PAGES * NBD_PAGE_SIZE];
static struct nbd_disk disk;
static struct list pending;
static struct peer {
	int fd;
	struct nbd_client *client;
} peers[CLIENTS];
static bool woken;

static int submit(UNUSED struct nbd_disk *unused, struct volume_request *request)
{
	assert_int_equal((request->offset | request->length) % BLOCK_SIZE, 0);
	assert_true(request->offset <= DISK_SIZE && request->length <= DISK_SIZE - request->offset);
	assert_false(traits & READ_ONLY && request->verb != VOLUME_READ &&
	             request->verb != VOLUME_FLUSH);
	assert_false(traits & NO_TRIM && request->verb == VOLUME_TRIM);
	if (traits & NO_ZERO && request->verb == VOLUME_ZERO)
		return -EOPNOTSUPP;
	list_append(&pending, &request->link);
	return 0;
}

static void change(const struct volume_request *request)
{
	const struct nbd_operation *operation =
		container_of(request, struct nbd_operation, request);

	for (uint64_t i = 0; i < request->length; i++) {
		const uint64_t at = request->offset + i, within = at - operation->offset;
		const uint8_t byte = request->verb == VOLUME_WRITE ? request->bytes[i] : 0;
		const uint8_t due = within >= operation->length       ? content[at]
		                    : operation->verb == VOLUME_WRITE ? operation->data[within]
		                                                      : 0;

		if (byte != due)
			fail_msg("byte %u becomes %u, not %u", (unsigned)at, byte, due);
		content[at] = byte;
	}
}

static void end_request(uint8_t which, int result)
{
	for (; which && !list_empty(&pending); which--)
		list_move(&pending, pending.next);
	struct volume_request *request = list_first(&pending, struct volume_request, link);

	if (!request)
		return;
	list_remove(&request->link);
	if (!result && request->verb == VOLUME_READ)
		memcpy(request->bytes, content + request->offset, request->length);
	else if (!result)
		change(request);
	request->result = result;
	request->done(request);
}

static void wake(UNUSED struct nbd_client *client)
{
	woken = true;
}

static void complain_of_client(UNUSED struct nbd_client *client, const char *why)
{
	assert_non_null(why);
}

static void complain_of_disk(UNUSED struct nbd_disk *unused)
{
	assert_true(disk.operations);
}

static void serve(void)
{
	do {
		woken = false;
		nbd_disk_poll(&disk);
		for (size_t i = 0; i < CLIENTS; i++)
			nbd_client_serve(peers[i].client, true);
	} while (woken || !list_empty(&disk.stepped));
}

static void hang_up(struct peer *peer)
{
	if (peer->fd >= 0)
		close(peer->fd);
	peer->fd = -1;
}

static void take_step(struct input *input, struct input *piece)
{
	static const int FAILURES[] = { -EIO, -ETIMEDOUT, -ENOSPC, -EOPNOTSUPP, -EROFS, -ENOMEM };
	static uint8_t replies[1 << 16];
	const uint8_t choice = input_u8(input), argument = input_u8(input);
	const enum step step = choice / CLIENTS % STEPS;
	struct peer *peer = &peers[choice % CLIENTS];

	if (step == SEND)
		*piece = input_piece(input, PIECE_MAX);
	for (unsigned i = 0; i < (step == SEND_AGAIN ? argument : step == SEND); i++)
		send(peer->fd, piece->data, piece->left, MSG_NOSIGNAL);
	if (step == END_REQUEST || step == FAIL_REQUEST)
		end_request(argument % 16,
		            step == END_REQUEST ? 0
		                                : FAILURES[argument / 16 % ARRAY_SIZE(FAILURES)]);
	if (step == TAKE_REPLIES)
		recv(peer->fd, replies, sizeof(replies), 0);
	if (step == HANG_UP)
		hang_up(peer);
	serve();
}

static void open_peer(struct peer *peer)
{
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	/* So that replies are cut short. */
	setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	peer->fd = ends[0];
	peer->client = calloc(1, sizeof(*peer->client));
	assert_non_null(peer->client);
	peer->client->fd = ends[1];
	peer->client->disk = &disk;
	peer->client->wake = wake;
	peer->client->complain = complain_of_client;
	nbd_client_open(peer->client);
}

static void close_peer(struct peer *peer)
{
	hang_up(peer);
	for (unsigned rounds = 0; !nbd_client_is_over(peer->client); rounds++) {
		assert_true(rounds < 100000);
		end_request(0, 0);
		serve();
	}
	assert_int_equal(peer->client->buffered, 0);
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size }, piece = { data, 0 };

	traits = input_u8(&input);
	disk = (struct nbd_disk){ .size = DISK_SIZE,
		                  .block_size = BLOCK_SIZE,
		                  .read_only = traits & READ_ONLY,
		                  .can_trim = !(traits & NO_TRIM),
		                  .submit = submit,
		                  .complain = complain_of_disk,
		                  .pages = pages,
		                  .page_count = PAGES };
	memset(content, 0xa5, sizeof(content));
	list_init(&pending);
	nbd_disk_open(&disk);
	for (size_t i = 0; i < CLIENTS; i++)
		open_peer(&peers[i]);
	while (input.left)
		take_step(&input, &piece);
	for (size_t i = 0; i < CLIENTS; i++)
		close_peer(&peers[i]);
	for (size_t i = 0; i < CLIENTS; i++) {
		nbd_client_close(peers[i].client);
		close(peers[i].client->fd);
		free(peers[i].client);
	}
	assert_int_equal(disk.operations + disk.partial_changes + disk.waiting_changes, 0);
	assert_null(memchr(disk.page_taken, true, PAGES));
}

static void seed_step(struct seed *seed, enum step step, uint8_t client, uint8_t argument)
{
	seed_u8(seed, (uint8_t)(step * CLIENTS + client));
	seed_u8(seed, argument);
}

static void seed_option(struct seed *seed, uint8_t client, uint32_t type, const char *data,
                        uint16_t size)
{
	seed_step(seed, SEND, client, 0);
	seed_u16(seed, NBD_OPTION_SIZE + size);
	seed_bytes(seed, "IHAVEOPT", 8);
	seed_u32(seed, type);
	seed_u32(seed, size);
	seed_bytes(seed, data, size);
}

static void seed_request(struct seed *seed, uint8_t client, uint16_t type, uint64_t offset,
                         uint16_t length)
{
	const uint16_t data_size = type == NBD_CMD_WRITE ? length : 0;

	seed_step(seed, SEND, client, 0);
	seed_u16(seed, NBD_REQUEST_SIZE + data_size);
	seed_u32(seed, 0x25609513);
	seed_u32(seed, type);
	seed_u64(seed, seed->size);
	seed_u64(seed, offset);
	seed_u32(seed, length);
	for (uint16_t i = 0; i < data_size; i++)
		seed_u8(seed, (uint8_t)(offset + client));
}

static void seed_handshakes(struct seed *seed)
{
	static const char CONTEXTS[] = "\0\0\0\0\0\0\0\1\0\0\0\17" NBD_BASE_ALLOCATION;
	static const char INFO[] = "\0\0\0\1x\0\2\0\1\0\3";

	for (unsigned client = 0; client < CLIENTS; client++) {
		seed_step(seed, SEND, client, 0);
		seed_piece(seed, (uint8_t[]){ 0, 0, 0, 1 + 2 * client }, NBD_CLIENT_FLAGS_SIZE);
	}
	seed_option(seed, 0, NBD_OPT_LIST, "", 0);
	seed_option(seed, 0, NBD_OPT_EXPORT_NAME, "", 0);
	seed_option(seed, 1, NBD_OPT_STRUCTURED_REPLY, "", 0);
	seed_option(seed, 1, NBD_OPT_SET_META_CONTEXT, CONTEXTS, sizeof(CONTEXTS) - 1);
	seed_option(seed, 1, NBD_OPT_GO, INFO, sizeof(INFO) - 1);
}

static void start(void)
{
	static struct seed seed;

	for (unsigned type = NBD_CMD_READ; type <= NBD_CMD_BLOCK_STATUS; type++) {
		for (unsigned trait = 0; trait <= NO_ZERO; trait += NO_ZERO) {
			const bool ranged = type != NBD_CMD_FLUSH;

			seed_u8(&seed, trait);
			seed_handshakes(&seed);
			seed_request(&seed, 0, NBD_CMD_WRITE, 500, 20);
			seed_request(&seed, 1, type, ranged ? 3 : 0,
			             type == NBD_CMD_WRITE ? 40 : 5000 * ranged);
			seed_step(&seed, SEND_AGAIN, 1, trait ? 130 : 1);
			for (uint8_t i = 0; i < 6; i++)
				seed_step(&seed, END_REQUEST, 0, i);
			seed_step(&seed, TAKE_REPLIES, 1, 0);
			seed_offer(&seed);
		}
	}
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 2048,
	.short_run = 500,
};
