/* A port's directories `counters` and `hw_counters`. */
#include "attach/paths/sysfs.h"
#include "subnet/counters.h"

static const char *file_of(const struct counter *counter, bool hw)
{
	if (!hw)
		return counter->file;
	return counter->attribute == HW_COUNTERS_ONLY ? counter->name : NULL;
}

static void write_directory(struct tree *tree, const struct fabric *fabric, uint32_t port,
                            const char *only, bool hw)
{
	struct tree below = *tree;
	bool entered = false;

	counters_for_each(counter) {
		const char *file = file_of(counter, hw);

		if (!file || (*only && strcmp(file, only) != 0))
			continue;
		if (!entered)
			tree_enter(&below, "%s/%scounters", tree->here, hw ? "hw_" : "");
		entered = true;
		tree_count(&below, file, counter_read(fabric, port, counter));
	}
	if (hw && !*only)
		tree_text(&below, "lifespan", "0"); /* for how many ms Linux keeps a reading */
	tree->error = below.error;
}

void sysfs_write_port_counters(struct tree *tree, const struct fabric *fabric, uint32_t port,
                               const char *only)
{
	write_directory(tree, fabric, port, only, false);
	write_directory(tree, fabric, port, only, true);
}

const char *sysfs_counter_in(const char *path)
{
	const char *directory = strstr(path, "/counters") ?: strstr(path, "/hw_counters");
	const char *file = directory ? strrchr(path, '/') : NULL;

	if (file == directory)
		return directory ? "" : NULL;
	return file[1] == '.' ? "" : file + 1;
}
