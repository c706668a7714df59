#include "attach/site/open_mpi.h"

#include "attach/paths/path.h"
#include "attach/real.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <string.h>

#define BLANKS " \t\r\n"

enum {
	VALUE_SIZE = PATH_MAX,
};

static const struct preset {
	const char *file;
	const char *value;    /* NULL for our ssh */
	const char *names[3]; /* the first is written, and the others mean the same */
} PRESETS[] = {
	/* clang-format off */
	{ OPEN_MPI_LIBRARY_FILE, "any", { "opal_common_ucx_devices", "pml_ucx_devices" } },
	{ OPEN_MPI_LIBRARY_FILE, NULL, { "plm_rsh_agent", "orte_rsh_agent" } },
	{ OPEN_MPI_LAUNCHER_FILE, NULL, { "plm_ssh_agent", "plm_rsh_agent", "prte_ssh_agent" } },
	/* All hosts have the same cores, and each would bind its first rank to the first. */
	{ OPEN_MPI_LIBRARY_FILE, "1", { "mpi_yield_when_idle" } },
	{ OPEN_MPI_LIBRARY_FILE, "none", { "hwloc_base_binding_policy" } },
	{ OPEN_MPI_LAUNCHER_FILE, "none", { "hwloc_default_binding_policy", "hwloc_base_binding_policy" } },
	/* clang-format on */
};

/* Takes "name = value", and the forms "--mca name value" and "-mca name value". */
static const char *value_in_line(const char *line, const char *name)
{
	line += strspn(line, BLANKS);
	const char *after_flag = path_after(line, "--mca ") ?: path_after(line, "-mca ");
	const char *rest =
		path_after(after_flag ? after_flag + strspn(after_flag, BLANKS) : line, name);

	return rest && strspn(rest, "=" BLANKS) ? rest + strspn(rest, "=" BLANKS) : NULL;
}

static bool find_in_file(const char *directory, const char *file, const char *name,
                         char value[VALUE_SIZE])
{
	char path[PATH_MAX], *line = NULL;
	size_t room;
	bool found = false;

	snprintf(path, sizeof(path), "%s%s", directory, file);
	FILE *stream = real()->fopen(path, "re");

	while (stream && getline(&line, &room, stream) > 0) {
		const char *text = value_in_line(line, name);

		if (text)
			found = snprintf(value, VALUE_SIZE, "%.*s", (int)strcspn(text, "\r\n"),
			                 text) >= 0;
	}
	free(line);
	if (stream)
		fclose(stream);
	return found;
}

static bool find_in_environment(const char *prefix, const char *name, char value[VALUE_SIZE])
{
	char variable[VALUE_SIZE];

	snprintf(variable, sizeof(variable), "%s%s", prefix, name);
	const char *text = getenv(variable);

	return text && snprintf(value, VALUE_SIZE, "%s", text) >= 0;
}

/* A launcher has put its command line's parameters into the environment by now. */
static bool find_setting(const char *system_file, const char *name, char value[VALUE_SIZE])
{
	const char *home = getenv("HOME") ?: "";

	return find_in_environment("OMPI_MCA_", name, value) ||
	       find_in_environment("PRTE_MCA_", name, value) ||
	       find_in_file(home, "/.openmpi/mca-params.conf", name, value) ||
	       find_in_file(home, "/.prte/mca-params.conf", name, value) ||
	       find_in_file("", system_file, name, value);
}

/* The user's value is repeated, or Open MPI 5's launcher would prefer ours to an older name's. */
static void write_preset(FILE *out, const char *path, const struct preset *preset)
{
	char value[VALUE_SIZE];
	bool is_set = false;

	for (size_t i = 0; i < ARRAY_SIZE(preset->names) && preset->names[i] && !is_set; i++)
		is_set = find_setting(path, preset->names[i], value);
	if (is_set || preset->value)
		fprintf(out, "%s = %s\n", preset->names[0], is_set ? value : preset->value);
	else /* the launchers on real machines are given the same list */
		fprintf(out, "%s = %s : ssh : rsh\n", preset->names[0], environment_get(ENV_SSH));
}

/*
 * Debian turns UCX off with lists such as "osc = ^ucx,pt2pt". In its place goes osc/rdma, which
 * would report unreachable peers on a machine with only loopback before it gave way.
 */
static void write_with_ucx(FILE *out, const char *line)
{
	const char *osc = value_in_line(line, "osc"), *list = osc ?: value_in_line(line, "pml");

	if (!list || list[0] != '^' || !strstr(list, "ucx")) {
		fputs(line, out);
		return;
	}
	const char *before = osc ? "," : "pml = ^";

	if (osc)
		fputs("osc = ^rdma", out);
	for (size_t length; (length = strcspn(list += strspn(list, "^," BLANKS), ",#" BLANKS));
	     list += length)
		if (length != strlen("ucx") || !path_after(list, "ucx")) {
			fprintf(out, "%s%.*s", before, (int)length, list);
			before = ",";
		}
	fputc('\n', out);
}

/* Whether the user has given a list to choose from, and `word` is in it. */
static bool is_chosen(const char *path, const char *name, const char *word)
{
	char value[VALUE_SIZE];

	return find_setting(path, name, value) && value[0] != '^' && strstr(value, word);
}

/* The layer that a transport named by the user needs, since UCX would pass it over. */
static const char *implied_layer(const char *path)
{
	return is_chosen(path, "mtl", "") ? "cm" : is_chosen(path, "btl", "tcp") ? "ob1" : NULL;
}

void open_mpi_write_parameters(FILE *out, const char *path)
{
	const bool has_layer = is_chosen(path, "pml", "");
	const char *layer = has_layer ? NULL : implied_layer(path);
	const bool uses_ucx = has_layer ? is_chosen(path, "pml", "ucx") : !layer;
	FILE *original = real()->fopen(path, "re");
	char *line = NULL;
	size_t room;

	for (size_t i = 0; i < ARRAY_SIZE(PRESETS); i++)
		if (strcmp(PRESETS[i].file, basename(path)) == 0)
			write_preset(out, path, &PRESETS[i]);
	while (original && getline(&line, &room, original) > 0)
		if (uses_ucx)
			write_with_ucx(out, line);
		else
			fputs(line, out);
	if (layer && strcmp(basename(path), OPEN_MPI_LIBRARY_FILE) == 0)
		fprintf(out, "\npml = %s\n", layer);
	free(line);
	if (original)
		fclose(original);
}
