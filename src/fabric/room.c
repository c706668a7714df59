#include "fabric/room.h"

#include "fabric/journal.h"

#include <string.h>

int room_commit(const struct fabric *fabric, offset_t at, uint64_t size)
{
	const int result = segment_commit(&fabric->segment, at, size);

	if (result)
		journal_note(fabric, NO_INDEX, "shared_memory_full",
		             "The fabric could not get more shared memory (%s). End some of its "
		             "programs, " ROOM_CURE ".",
		             strerror(-result));
	return result;
}

offset_t room_allocate(const struct fabric *fabric, uint64_t size)
{
	const offset_t at = segment_reserve(&fabric->segment, size);

	return at && !room_commit(fabric, at, size) ? at : 0;
}
