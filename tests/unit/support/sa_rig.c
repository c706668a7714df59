#include "sa_rig.h"

#include "link/power.h"
#include "report/journal.h"
#include "sm/builtin.h"
#include "sm/partition/file.h"

#include <stdio.h>
#include <stdlib.h>

static const char TOPOLOGY[] = "Switch 20 \"leaf1\"\n"
			       "[1] \"n1\"[1] # 4xQDR\n"
			       "[2] \"n2\"[1] # 4xQDR\n"
			       "[3] \"spine1\"[1] # 4xQDR\n"
			       "[17] \"spine2\"[1] # 4xQDR\n"
			       "Switch 4 \"leaf2\"\n"
			       "[1] \"n3\"[1] # 4xQDR\n"
			       "[2] \"n4\"[1] # 4xSDR\n"
			       "[3] \"spine1\"[2] # 4xQDR\n"
			       "[4] \"spine2\"[2] # 4xQDR\n"
			       "Switch 2 \"spine1\"\n"
			       "Switch 2 \"spine2\"\n"
			       "Ca 1 \"n1\"\nCa 1 \"n2\"\nCa 1 \"n3\"\nCa 1 \"n4\"\n";

static void take_report(struct mad_agent *agent, const struct mad_message *message)
{
	struct station *station = container_of(agent, struct station, agent);
	struct mad_header header = mad_header_of(message->bytes);
	uint8_t mad[MAD_SIZE];

	station->reports++;
	memcpy(station->notice, message->bytes + SA_DATA_OFFSET, sizeof(station->notice));
	header.method |= MAD_METHOD_RESPONSE;
	mad_encode(&header, mad);
	const struct mad_message reply = mad_reply_to(message, mad, MAD_SIZE);

	assert_int_equal(mad_send(agent, &reply), 0);
}

int subnet_setup(void **state)
{
	struct sa_rig *subnet = calloc(1, sizeof(*subnet));

	if (!subnet)
		return -1;
	subnet->sim = sim_start(TOPOLOGY);
	subnet->fabric = &subnet->sim->fabric;
	for (unsigned host = N1; host < SUBNET_HOSTS; host++) {
		struct station *station = &subnet->stations[host];

		station->stack =
			sim_join(subnet->sim, (const char[]){ 'n', (char)('1' + host), 0 });
		station->port = subnet->fabric->hosts[station->stack->process.host].main_port;
		station->agent = (struct mad_agent){ .port = station->port,
			                             .management_class = MAD_CLASS_SA,
			                             .class_version = SA_CLASS_VERSION,
			                             .methods = { 1U << MAD_METHOD_REPORT },
			                             .rmpp = true,
			                             .receive = take_report };
		assert_int_equal(mad_register(station->stack->mads, &station->agent), 0);
	}
	*state = subnet;
	return 0;
}

int subnet_teardown(void **state)
{
	struct sa_rig *subnet = *state;

	for (unsigned host = N1; host < SUBNET_HOSTS; host++)
		mad_unregister(&subnet->stations[host].agent);
	sim_stop(subnet->sim);
	free(subnet);
	return 0;
}

struct port *subnet_port(const struct sa_rig *subnet, unsigned host)
{
	return &subnet->fabric->ports[subnet->stations[host].port];
}

void subnet_plug(struct sa_rig *subnet, uint32_t port, bool plugged)
{
	assert_true(plugged ? port_enable(subnet->fabric, port)
	                    : port_disable(subnet->fabric, port));
	assert_int_equal(sm_sweep(subnet->fabric), 0);
	sim_settle(subnet->sim);
}

int subnet_try_partitions(struct sa_rig *subnet, const char *text, struct error *err)
{
	/* With no terminator, so that reading past the end is caught. */
	const struct partition_source source = { "file",
		                                 { malloc(strlen(text) + !*text), strlen(text) },
		                                 NULL };

	assert_non_null(source.text.bytes);
	memcpy(source.text.bytes, text, source.text.length);
	const int result = partitions_apply(subnet->fabric, &source, err);

	free(source.text.bytes);
	sim_settle(subnet->sim);
	return result;
}

void subnet_partition(struct sa_rig *subnet, const char *text)
{
	struct error err;

	if (subnet_try_partitions(subnet, text, &err))
		fail_msg("%s", err.text);
}

bool subnet_why_has(const struct sa_rig *subnet, const char *words)
{
	static struct journal_entry entries[JOURNAL_ENTRIES];
	const size_t count = journal_read(subnet->fabric->segment.journal, entries);

	for (size_t i = 0; i < count; i++)
		if (strstr(entries[i].words.text, words))
			return true;
	return false;
}

void question_put(struct sa_question *question, unsigned component, uint64_t value)
{
	question->components |= COMPONENT(component);
	sa_put(question->layout, question->record, component, value);
}

void question_put_gid(struct sa_question *question, unsigned component, struct gid gid)
{
	question->components |= COMPONENT(component);
	sa_put_gid(question->layout, question->record, component, &gid);
}

static void take_answer(struct mad_request *request, const struct mad_message *response)
{
	struct sa_answer *answer = container_of(request, struct sa_answer, request);

	if (!response)
		return;
	const size_t size = response->size - SA_DATA_OFFSET;

	answer->came = true;
	answer->header = mad_header_of(response->bytes);
	answer->stride = (size_t)8 * sa_header_of(response->bytes).stride;
	answer->count = !answer->stride                                 ? 0
	                : request->header.method == SA_METHOD_GET_TABLE ? size / answer->stride
	                                                                : 1;
	memcpy(answer->records, response->bytes + SA_DATA_OFFSET,
	       MIN(size, sizeof(answer->records)));
}

const struct sa_answer *subnet_send(struct sa_rig *subnet, unsigned host,
                                    const uint8_t mad[MAD_SIZE])
{
	static struct sa_answer answer;
	struct station *station = &subnet->stations[host];
	const struct mad_message message = { .port = station->port,
		                             .address.dlid = subnet_port(subnet, host)->sm_lid,
		                             .pkey = 0xffff,
		                             .bytes = mad,
		                             .size = MAD_SIZE };

	answer = (struct sa_answer){ .request = { .timeout = SEC, .done = take_answer } };
	assert_int_equal(mad_request(&station->agent, &answer.request, &message), 0);
	sim_settle(subnet->sim);
	mad_cancel(&answer.request);
	return &answer;
}

const struct sa_answer *subnet_ask(struct sa_rig *subnet, unsigned host,
                                   const struct sa_question *question)
{
	static uint32_t transactions;
	const struct mad_header header = { .management_class = MAD_CLASS_SA,
		                           .class_version = SA_CLASS_VERSION,
		                           .method = question->method,
		                           .attribute = question->layout->attribute,
		                           .modifier = question->modifier,
		                           .transaction = ++transactions };
	uint8_t mad[MAD_SIZE];

	mad_encode(&header, mad);
	sa_header_encode(&(struct sa_header){ question->key, 0, question->components }, mad);
	memcpy(mad + SA_DATA_OFFSET, question->record, sizeof(question->record));
	const struct sa_answer *answer = subnet_send(subnet, host, mad);

	assert_true(answer->came);
	return answer;
}
