#include "input.h"

#include "base/util.h"
#include "fuzz/fuzz.h"

#include <endian.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

static struct input take(struct input *input, size_t wanted)
{
	const struct input taken = { input->data, MIN(wanted, input->left) };

	input->data += taken.left;
	input->left -= taken.left;
	return taken;
}

void input_fill(struct input *input, void *out, size_t size)
{
	const struct input taken = take(input, size);

	memcpy(out, taken.data, taken.left);
	memset((uint8_t *)out + taken.left, 0, size - taken.left);
}

uint8_t input_u8(struct input *input)
{
	return input->left ? *take(input, 1).data : 0;
}

uint16_t input_u16(struct input *input)
{
	uint16_t value;

	input_fill(input, &value, sizeof(value));
	return be16toh(value);
}

uint32_t input_u32(struct input *input)
{
	uint32_t value;

	input_fill(input, &value, sizeof(value));
	return be32toh(value);
}

uint64_t input_u64(struct input *input)
{
	uint64_t value;

	input_fill(input, &value, sizeof(value));
	return be64toh(value);
}

struct input input_piece(struct input *input, size_t most)
{
	return take(input, input_u16(input) % (most + 1));
}

uint8_t *input_copy(struct input input)
{
	uint8_t *copy = malloc(input.left);

	if (!copy)
		err(1, "input");
	return memcpy(copy, input.data, input.left);
}

void seed_bytes(struct seed *seed, const void *data, size_t size)
{
	if (size > SEED_MAX - seed->size)
		errx(1, "a seed is longer than %d bytes", SEED_MAX);
	if (size)
		memcpy(seed->data + seed->size, data, size);
	seed->size += size;
}

void seed_u8(struct seed *seed, uint8_t value)
{
	seed_bytes(seed, &value, sizeof(value));
}

void seed_u16(struct seed *seed, uint16_t value)
{
	seed_bytes(seed, &(uint16_t){ htobe16(value) }, sizeof(value));
}

void seed_u32(struct seed *seed, uint32_t value)
{
	seed_bytes(seed, &(uint32_t){ htobe32(value) }, sizeof(value));
}

void seed_u64(struct seed *seed, uint64_t value)
{
	seed_bytes(seed, &(uint64_t){ htobe64(value) }, sizeof(value));
}

void seed_piece(struct seed *seed, const void *data, size_t size)
{
	seed_u16(seed, (uint16_t)size);
	seed_bytes(seed, data, size);
}

void seed_offer(struct seed *seed)
{
	fuzz_seed(seed->data, seed->size);
	seed->size = 0;
}
