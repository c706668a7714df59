/* softband queues [HOST[/DEVICE[/N]]] [--json] [--watch] */
#include "cli/cli.h"
#include "cli/queues/survey.h"
#include "cli/target.h"

#include <getopt.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[J"

/* clang-format off */
static const struct rate {
	const char *list, *name, *counter, *key;
} RATES[] = {
	{ "qps", "qpn", "send_counter", "send_rate" },
	{ "qps", "qpn", "receive_counter", "receive_rate" },
	{ "srqs", "srq", "receive_counter", "receive_rate" },
	{ "cqs", "cq", "poll_counter", "poll_rate" },
};
/* clang-format on */

/* `before` and `now` hold every counter by a name. One that is new, or has gone back, has no rate.
 */
static void add_rate(const struct rate *rate, const struct json_object *program, double interval,
                     const struct json_object *before, struct json_object *now)
{
	char name[192];

	json_for_each(object, json_get(program, rate->list)) {
		snprintf(name, sizeof(name), "%s %s %s %s %s", json_shown(program, "id"),
		         rate->list, json_shown(object, "adapter"), json_shown(object, rate->name),
		         rate->key);
		const int32_t step =
			(int32_t)(json_number(object, rate->counter) - json_number(before, name));

		json_put(object, rate->key,
		         json_get(before, name) && step >= 0
		                 ? json_object_new_uint64((uint64_t)(step / interval + 0.5))
		                 : NULL);
		json_object_object_add(now, name, json_object_get(json_get(object, rate->counter)));
	}
}

/* As much as fits the window. */
static void redraw(const struct json_object *report, const struct winsize *window)
{
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);
	unsigned lines = 0;

	if (!stream)
		return;
	queues_print(report, stream);
	fclose(stream);
	fputs(CLEAR_SCREEN, stdout);
	for (char *rest = text; rest && *rest;) {
		const char *line = strsep(&rest, "\n");

		if (++lines < window->ws_row)
			printf("%.*s\n", window->ws_col, line);
	}
	if (lines >= window->ws_row)
		printf("(%u more lines)", lines - window->ws_row + 1);
	free(text);
}

static void show_frame(struct json_object *report, bool json)
{
	struct winsize window;

	if (json) {
		puts(json_object_to_json_string_ext(report, JSON_C_TO_STRING_NOSLASHESCAPE));
	} else if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0) {
		window.ws_row = window.ws_row ?: UINT16_MAX;
		window.ws_col = window.ws_col ?: UINT16_MAX;
		redraw(report, &window);
	} else {
		queues_print(report, stdout);
		putchar('\n');
	}
}

static int watch(const struct fabric *fabric, struct selection ports, bool json)
{
	struct json_object *before = json_object_new_object();

	for (nsec_t last = 0; process_alive(&fabric->segment, fabric->root->supervisor); sleep(1)) {
		const nsec_t now = clock_now();
		const double interval = last ? (double)(now - last) / (double)SEC : 0;
		struct json_object *report = queues_report(fabric, ports);
		struct json_object *counters = json_object_new_object();

		json_put(report, "interval", json_object_new_double(interval));
		json_for_each(program, json_get(report, "programs"))
			for (size_t i = 0; i < ARRAY_SIZE(RATES); i++)
				add_rate(&RATES[i], program, interval, before, counters);
		show_frame(report, json);
		json_object_put(report);
		json_object_put(before);
		before = counters;
		last = now;
		if (fflush(stdout) != 0)
			break;
	}
	json_object_put(before);
	return EXIT_SUCCESS;
}

int cmd_queues(int argc, char **argv)
{
	static int json, watches;
	static const struct option options[] = { { "json", no_argument, &json, true },
		                                 { "watch", no_argument, &watches, true },
		                                 { 0 } };
	struct selection ports = EVERY_PORT;

	if (cli_option(argc, argv, options, false) != -1)
		return EXIT_USAGE;
	if (optind + 1 < argc)
		return cli_usage("queues", "unexpected '%s'", argv[optind + 1]);
	const struct fabric *fabric = cli_open_fabric();

	if (!fabric || (optind < argc && !target_host_ports(fabric, argv[optind], &ports)))
		return EXIT_FAILURE;
	if (watches)
		return watch(fabric, ports, json);
	struct json_object *report = queues_report(fabric, ports);

	if (json) {
		cli_print_json(report);
	} else {
		queues_print(report, stdout);
		json_object_put(report);
	}
	return EXIT_SUCCESS;
}
