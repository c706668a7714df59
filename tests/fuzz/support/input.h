/* Takes a fuzzer's input apart, and puts a seed together in the same format. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct input {
	const uint8_t *data;
	size_t left;
};

/* Past the end of the input, these give zeros. Numbers are big-endian, as on the wire. */
uint8_t input_u8(struct input *input);
uint16_t input_u16(struct input *input);
uint32_t input_u32(struct input *input);
uint64_t input_u64(struct input *input);
void input_fill(struct input *input, void *out, size_t size);
/* A 16-bit length, taken modulo `most` + 1, and then as many of those bytes as there are. */
struct input input_piece(struct input *input, size_t most);
/* The rest, in a block of just that size, so that ASan sees a read past it. The caller frees it. */
uint8_t *input_copy(struct input input);

enum {
	SEED_MAX = 16384
};

struct seed {
	size_t size;
	uint8_t data[SEED_MAX];
};

void seed_u8(struct seed *seed, uint8_t value);
void seed_u16(struct seed *seed, uint16_t value);
void seed_u32(struct seed *seed, uint32_t value);
void seed_u64(struct seed *seed, uint64_t value);
void seed_bytes(struct seed *seed, const void *data, size_t size);
void seed_piece(struct seed *seed, const void *data, size_t size);
/* Gives the seed to fuzz_seed(), and empties it. */
void seed_offer(struct seed *seed);
