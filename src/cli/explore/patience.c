#include "cli/explore/patience.h"

#include "cli/allocate.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum {
	PLACES = 1024
};

struct patience {
	_Atomic uint64_t places[PLACES];
	_Atomic enum patience_state states[PLACES];
};

struct patience *patience_create(void)
{
	void *memory = mmap(NULL, sizeof(struct patience), PROT_READ | PROT_WRITE,
	                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	return allocated(memory == MAP_FAILED ? NULL : memory);
}

bool patience_claim(struct patience *patience, uint64_t place)
{
	for (size_t i = 0; i < PLACES; i++) {
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(&patience->places[i], &found, place))
			return true;
		if (found == place)
			return false;
	}
	return true;
}

void patience_settle(struct patience *patience, uint64_t place, enum patience_state state)
{
	for (size_t i = 0; i < PLACES; i++)
		if (patience->places[i] == place)
			atomic_compare_exchange_strong(&patience->states[i],
			                               &(enum patience_state){ PATIENCE_TESTING },
			                               state);
}

enum patience_state patience_of(struct patience *patience, uint64_t place)
{
	for (size_t i = 0; i < PLACES; i++)
		if (patience->places[i] == place)
			return patience->states[i];
	return PATIENCE_ENDS;
}
