/* Fault rules as they are typed. */
#include "base/text.h"
#include "cli/cli.h"
#include "cli/fault/fault.h"
#include "cli/target.h"
#include "link/fault_names.h"
#include "subnet/ethernet.h"
#include "wire/mad.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define refuse(...) cli_usage("fault", __VA_ARGS__)
#define BAD_CABLE_RATE 0.05
#define NO_RATE (-1.0)
#define RATE_FORMAT "%.15g"

static int parse_word(const struct vocabulary *vocabulary, const char *what, const char *word,
                      uint64_t *value)
{
	const int found = vocabulary_find(vocabulary, word);
	char choices[512] = "";

	if (found >= 0) {
		*value = (uint64_t)found;
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < vocabulary->count; i++)
		if (vocabulary->words[i])
			text_append(choices, sizeof(choices), "%s%s", choices[0] ? ", " : "",
			            vocabulary->words[i]);
	return refuse("unknown %s '%s'; the choices are %s", what, word, choices);
}

static int parse_delay(const char *text, uint64_t *delay)
{
	if (!text_to_duration(text, 0, delay))
		return refuse("'%s' is not a time; give a number and a unit, as in delay=5ms",
		              text);
	if (*delay == 0 || *delay > FAULT_DELAY_MAX)
		return refuse("a delay must be more than zero, and %s at most",
		              text_of_duration(FAULT_DELAY_MAX).text);
	return EXIT_SUCCESS;
}

static int parse_action(char *text, struct fault_rule *rule)
{
	const char *name = strsep(&text, "=");
	const int action = vocabulary_find(&fault_actions, name);

	if (action < 0)
		return refuse("unknown fault '%s'", name);
	rule->action = (enum fault_action)action;
	switch (rule->action) {
	case FAULT_DELAY:
		return text ? parse_delay(text, &rule->value)
		            : refuse("delay needs a time, as in delay=5ms");
	case FAULT_ERROR:
		return parse_word(&fault_statuses, "completion status", text ?: "", &rule->value);
	case FAULT_VERB:
		return parse_word(&fault_verbs, "verb", text ?: "", &rule->value);
	default:
		return text ? refuse("%s takes no value", name) : EXIT_SUCCESS;
	}
}

static int parse_number(const char *option, const char *text, uint64_t least, uint64_t *number)
{
	if (!text_to_number(text, UINT64_MAX, number) || *number < least)
		return refuse("%s needs a whole number from %" PRIu64 " up, not '%s'", option,
		              least, text);
	return EXIT_SUCCESS;
}

static int parse_rate(const char *text, double *rate)
{
	char *end, shown[32];

	*rate = strtod(text, &end);
	if (*end == '%') {
		*rate /= 100;
		end++;
	}
	if (*end || !(*rate >= 0 && *rate <= 1) || !(isdigit((unsigned char)*text) || *text == '.'))
		return refuse(
			"--rate needs a probability from 0 to 1, such as 0.05 or 5%%, not '%s'",
			text);
	/* So that the rule which `fault list` shows is the very one in force. */
	snprintf(shown, sizeof(shown), RATE_FORMAT, *rate);
	*rate = strtod(shown, NULL);
	return EXIT_SUCCESS;
}

static int parse_kind(const char *text, enum fault_kind *kind)
{
	uint64_t value = KIND_ANY;
	const int status = parse_word(&fault_kinds, "kind", text, &value);

	*kind = (enum fault_kind)value;
	return status;
}

static int parse_attribute(const char *text, struct mad_attribute *attribute)
{
	char choices[512] = "";
	uint64_t id;

	if (text_to_number(text, UINT16_MAX, &id) && id) {
		attribute->id = (uint16_t)id;
		return EXIT_SUCCESS;
	}
	for (const struct named_attribute *each = fault_attributes; each->name; each++) {
		if (strcasecmp(each->name, text) == 0) {
			*attribute = each->attribute;
			return EXIT_SUCCESS;
		}
		text_append(choices, sizeof(choices), ", %s", each->name);
	}
	return refuse("unknown attribute '%s'; the choices are an ID such as 0x11%s", text,
	              choices);
}

static int parse_option(int option, struct fault_request *request)
{
	switch (option) {
	case 'f':
		request->from = optarg;
		return EXIT_SUCCESS;
	case 't':
		request->to = optarg;
		return EXIT_SUCCESS;
	case 'h':
		request->host = optarg;
		return EXIT_SUCCESS;
	case 'm':
		return parse_kind(optarg, &request->rule.kind);
	case 'i':
		return parse_attribute(optarg, &request->rule.attribute);
	case 'a':
		return parse_number("--after", optarg, 0, &request->rule.after);
	case 'c':
		return parse_number("--count", optarg, 1, &request->rule.count);
	case 's':
		return parse_number("--seed", optarg, 0, &request->rule.seed);
	case 'r':
		return parse_rate(optarg, &request->rule.rate);
	default:
		return EXIT_USAGE;
	}
}

static int parse_options(int argc, char **argv, struct fault_request *request)
{
	static const struct option options[] = {
		{ "from", required_argument, NULL, 'f' },
		{ "to", required_argument, NULL, 't' },
		{ "host", required_argument, NULL, 'h' },
		{ "match", required_argument, NULL, 'm' },
		{ "attribute", required_argument, NULL, 'i' },
		{ "after", required_argument, NULL, 'a' },
		{ "count", required_argument, NULL, 'c' },
		{ "rate", required_argument, NULL, 'r' },
		{ "seed", required_argument, NULL, 's' },
		{ 0 },
	};
	bool seen[ARRAY_SIZE(options)] = { false };

	for (int option; (option = cli_option(argc, argv, options, false)) != -1;) {
		size_t index = 0;

		while (options[index].name && options[index].val != option)
			index++;
		if (seen[index])
			return refuse("--%s is given twice; add a rule for each",
			              options[index].name);
		seen[index] = true;
		if (parse_option(option, request) != EXIT_SUCCESS)
			return EXIT_USAGE;
	}
	return EXIT_SUCCESS;
}

static int check_attribute(const struct fault_rule *rule)
{
	const uint8_t class = rule->attribute.management_class;

	if (rule->attribute.id && rule->kind != KIND_SMP && rule->kind != KIND_GMP)
		return refuse("--attribute needs --match smp or --match gmp");
	if (class && (class == MAD_CLASS_SUBNET) != (rule->kind == KIND_SMP))
		return refuse("that attribute goes with --match %s",
		              class == MAD_CLASS_SUBNET ? "smp" : "gmp");
	return EXIT_SUCCESS;
}

static int check_cable_rule(struct fault_request *request, const char *port)
{
	if (request->from || request->to || request->host || request->rule.kind != KIND_ANY)
		return refuse(
			"errors acts on all that crosses a cable, so it takes no --from, --to, "
			"--host or --match");
	request->from = port;
	return port ? EXIT_SUCCESS : refuse("errors needs a PORT, at either end of the cable");
}

static int check_packet_rule(const struct fault_request *request)
{
	if (request->rule.kind == KIND_SMP && request->rule.action != FAULT_DROP)
		return refuse("only drop takes --match smp");
	if (request->host)
		return refuse("%s acts on packets, so it takes --from and --to, not --host",
		              vocabulary_word(&fault_actions, request->rule.action));
	if (request->rule.kind == KIND_RECV)
		return refuse(
			"--match recv is for error=; the packets that fill receives are `send`");
	return EXIT_SUCCESS;
}

static int check_host_rule(struct fault_request *request)
{
	struct fault_rule *rule = &request->rule;
	const char *action = vocabulary_word(&fault_actions, rule->action);

	if (request->from || request->to)
		return refuse("%s= acts on one host, so it takes --host, not --from or --to",
		              action);
	if (!request->host)
		return refuse("%s= needs --host HOST", action);
	if (rule->action == FAULT_VERB)
		return rule->kind == KIND_ANY ? EXIT_SUCCESS : refuse("verb= takes no --match");
	if (rule->kind == KIND_ANY)
		rule->kind = KIND_SEND;
	if (rule->kind != KIND_SEND && rule->kind != KIND_RECV)
		return refuse("error= matches a queue: --match send or --match recv");
	return EXIT_SUCCESS;
}

int fault_parse(int argc, char **argv, struct fault_request *request)
{
	*request = (struct fault_request){
		.rule = { .from = EVERY_PORT,
		          .to = EVERY_PORT,
		          .count = FAULT_ALWAYS,
		          .seed = 1,
		          .rate = NO_RATE },
	};
	if (parse_options(argc, argv, request) != EXIT_SUCCESS)
		return EXIT_USAGE;
	if (optind == argc)
		return refuse("say which fault");
	if (parse_action(argv[optind], &request->rule) != EXIT_SUCCESS)
		return EXIT_USAGE;
	const bool on_cable = request->rule.action == FAULT_BAD_CABLE;

	if (optind + 1 + on_cable < argc)
		return refuse("unexpected '%s'; a rule has one action",
		              argv[optind + 1 + on_cable]);
	if (request->rule.rate < 0)
		request->rule.rate = on_cable ? BAD_CABLE_RATE : 1;
	if (check_attribute(&request->rule) != EXIT_SUCCESS)
		return EXIT_USAGE;
	if (on_cable)
		return check_cable_rule(request, optind + 1 < argc ? argv[optind + 1] : NULL);
	return request->rule.action < FAULT_ERROR ? check_packet_rule(request)
	                                          : check_host_rule(request);
}

bool fault_find_ports(const struct fabric *fabric, struct fault_request *request)
{
	struct fault_rule *rule = &request->rule;

	if (rule->kind == KIND_SMP && fabric_is_ethernet(fabric)) {
		cli_fail("only an InfiniBand fabric has subnet management packets");
		return false;
	}
	if (rule->action == FAULT_BAD_CABLE) {
		uint32_t port;

		if (!target_cabled_port(fabric, request->from, &port))
			return false;
		rule->from = port_alone(fabric, port);
		return true;
	}
	if (!request->host)
		return (!request->from || target_ports(fabric, request->from, &rule->from)) &&
		       (!request->to || target_ports(fabric, request->to, &rule->to));
	if (!target_host_ports(fabric, request->host, &rule->from))
		return false;
	if (rule->action == FAULT_VERB) /* a call is to an adapter, and not to one of its ports */
		rule->from.number = 0;
	return true;
}

static struct shell_word typed_name(const struct fabric *fabric, const struct selection *ports)
{
	return text_for_shell(selection_name(fabric, ports).text);
}

static const char *attribute_name(const struct mad_attribute *attribute)
{
	const struct named_attribute *each = fault_attributes;

	while (each->name && (each->attribute.id != attribute->id ||
	                      each->attribute.management_class != attribute->management_class))
		each++;
	return each->name;
}

#define ADD(...) text_append(words.text, sizeof(words.text), __VA_ARGS__)

struct fault_text fault_text(const struct fabric *fabric, const struct fault_rule *rule)
{
	struct fault_text words = { "" };

	ADD("%s", vocabulary_word(&fault_actions, rule->action));
	if (rule->action == FAULT_DELAY)
		ADD("=%s", text_of_duration(rule->value).text);
	else if (rule->action == FAULT_ERROR)
		ADD("=%s", vocabulary_word(&fault_statuses, rule->value));
	else if (rule->action == FAULT_VERB)
		ADD("=%s", vocabulary_word(&fault_verbs, rule->value));
	if (rule->action == FAULT_BAD_CABLE)
		ADD(" %s", typed_name(fabric, &rule->from).text);
	else if (!selection_is_all(&rule->from))
		ADD(" --%s %s", rule->action < FAULT_ERROR ? "from" : "host",
		    typed_name(fabric, &rule->from).text);
	if (!selection_is_all(&rule->to))
		ADD(" --to %s", typed_name(fabric, &rule->to).text);
	if (rule->kind != KIND_ANY)
		ADD(" --match %s", vocabulary_word(&fault_kinds, rule->kind));
	if (attribute_name(&rule->attribute))
		ADD(" --attribute %s", attribute_name(&rule->attribute));
	else if (rule->attribute.id)
		ADD(" --attribute %#x", rule->attribute.id);
	if (rule->after)
		ADD(" --after %" PRIu64, rule->after);
	if (rule->count != FAULT_ALWAYS)
		ADD(" --count %" PRIu64, rule->count);
	if (rule->rate < 1)
		ADD(" --rate " RATE_FORMAT " --seed %" PRIu64, rule->rate, rule->seed);
	else if (rule->action == FAULT_BAD_CABLE)
		ADD(" --rate 1");
	return words;
}
