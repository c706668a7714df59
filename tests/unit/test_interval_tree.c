#include "base/interval_tree.h"
#include "support/sim.h"

enum {
	COUNT = 200,
	SPACE = 1000,
};

static void it_finds_what_a_search_of_all_finds(void **state UNUSED)
{
	static struct interval all[COUNT];
	struct interval_tree tree = { 0 };

	for (uint64_t seed = 0; seed < 100000; seed += 5) {
		struct interval *changed = &all[mix64(seed) % COUNT];
		const uintptr_t start = mix64(seed + 1) % SPACE;
		const uintptr_t end = start + 1 + mix64(seed + 2) % (seed % 3 ? 5 : SPACE / 4);
		struct interval *found = interval_collect(&tree, start, end);
		size_t expected = 0;

		assert_ptr_equal(interval_first(&tree, start, end), found);
		for (size_t i = 0; i < COUNT; i++)
			expected += all[i].start < end && start < all[i].end;
		for (; found; found = found->next, expected--) {
			assert_true(found->start < end && start < found->end);
			assert_true(!found->next || found->start <= found->next->start);
		}
		assert_int_equal(expected, 0);
		if (changed->end) {
			interval_remove(&tree, changed);
			*changed = (struct interval){ 0 };
		} else {
			*changed = (struct interval){ .start = start, .end = end };
			interval_insert(&tree, changed);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(it_finds_what_a_search_of_all_finds) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
