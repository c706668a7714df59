/* Subscriptions to events, and the Reports that follow (IBA vol. 1, 13.4.8.3 and 13.4.11). */
#include "sm/registration.h"
#include "sm/sa/private.h"
#include "subnet/pkeys.h"

#include <stdlib.h>

#define REPORT_TIMEOUT SEC

enum {
	SUBSCRIPTIONS_MAX = 1 << 14,
	INFO_SIZE = 36,
	REPORT_RETRIES = 3,
	ANY_16 = 0xffff,
	ANY_PRODUCER = 0xffffff,
	TYPE_SUBNET_MANAGEMENT = 3,
	PRODUCER_CLASS_MANAGER = 4,
};

struct subscription {
	struct list link;
	uint32_t port;
	uint64_t registration;
	uint16_t number;
	struct mad_message way_back;
	uint8_t info[INFO_SIZE];
};

struct report {
	struct mad_request request;
	struct list link;
};

struct event {
	uint32_t port; /* that it is about, or NO_INDEX for a group */
	struct gid subject;
	uint8_t notice[SA_RECORD_MAX];
};

static void remove_subscription(struct subscription *subscription)
{
	list_remove(&subscription->link);
	free(subscription);
}

static void end_report(struct mad_request *request, const struct mad_message *response UNUSED)
{
	struct report *report = container_of(request, struct report, request);

	mad_cancel(request);
	list_remove(&report->link);
	free(report);
}

static bool admits(const uint8_t *info, unsigned component, uint64_t any, uint64_t value)
{
	const uint64_t wanted = sa_get(&sa_inform_info, info, component);

	return wanted == any || wanted == value;
}

static bool is_of_kind(const uint8_t *info, const uint8_t *notice)
{
	return sa_get(&sa_inform_info, info, INFORM_GENERIC) &&
	       admits(info, INFORM_TYPE, ANY_16, sa_get(&sa_notice, notice, NOTICE_TYPE)) &&
	       admits(info, INFORM_TRAP, ANY_16, sa_get(&sa_notice, notice, NOTICE_TRAP)) &&
	       admits(info, INFORM_PRODUCER, ANY_PRODUCER,
	              sa_get(&sa_notice, notice, NOTICE_PRODUCER));
}

static bool is_of_subject(const struct fabric *fabric, const uint8_t *info,
                          const struct event *event)
{
	const struct gid gid = sa_get_gid(&sa_inform_info, info, INFORM_GID);
	const uint64_t first = sa_get(&sa_inform_info, info, INFORM_LID_FIRST);
	const uint64_t last = MAX(first, sa_get(&sa_inform_info, info, INFORM_LID_LAST));

	if (!gid_is_zero(&gid))
		return gid_equal(&gid, &event->subject);
	return first == ANY_16 ||
	       (event->port != NO_INDEX && fabric->ports[event->port].lid >= first &&
	        fabric->ports[event->port].lid <= last);
}

static void send_report(struct administrator *administrator,
                        const struct subscription *subscription, uint8_t mad[MAD_SIZE])
{
	const struct mad_header header = {
		.management_class = MAD_CLASS_SA,
		.class_version = SA_CLASS_VERSION,
		.method = MAD_METHOD_REPORT,
		.attribute = sa_notice.attribute,
		.transaction = ++administrator->reports_made,
	};
	struct mad_message message = subscription->way_back;
	struct report *report = malloc(sizeof(*report));

	if (!report)
		return;
	*report = (struct report){
		.request = { .timeout = REPORT_TIMEOUT,
		             .retries = REPORT_RETRIES,
		             .done = end_report },
	};
	list_append(&administrator->reports, &report->link);
	mad_encode_header(&header, mad);
	message.bytes = mad;
	if (mad_request(administrator->agent, &report->request, &message))
		end_report(&report->request, NULL);
}

static void announce(struct administrator *administrator, const struct event *event)
{
	const struct fabric *fabric = administrator->fabric;
	uint8_t mad[MAD_SIZE];

	mad_encode(&(struct mad_header){ 0 }, mad);
	memcpy(mad + SA_DATA_OFFSET, event->notice, sa_notice.size);
	list_for_each(const struct subscription, subscription, &administrator->subscriptions, link)
		if (is_of_kind(subscription->info, event->notice) &&
		    is_of_subject(fabric, subscription->info, event) &&
		    (event->port == NO_INDEX ||
		     ports_common_pkey(&fabric->ports[subscription->port],
		                       &fabric->ports[event->port])))
			send_report(administrator, subscription, mad);
}

void events_report(struct administrator *administrator, enum sa_trap trap, uint32_t port,
                   struct gid subject)
{
	const struct port *issuer = &administrator->fabric->ports[administrator->sm_port];
	const struct gid issuer_gid = port_gid(issuer);
	struct event event = { .port = port, .subject = subject };

	sa_put(&sa_notice, event.notice, NOTICE_GENERIC, true);
	sa_put(&sa_notice, event.notice, NOTICE_TYPE, TYPE_SUBNET_MANAGEMENT);
	sa_put(&sa_notice, event.notice, NOTICE_PRODUCER, PRODUCER_CLASS_MANAGER);
	sa_put(&sa_notice, event.notice, NOTICE_TRAP, trap);
	sa_put(&sa_notice, event.notice, NOTICE_ISSUER_LID, issuer->lid);
	sa_put_gid(&sa_notice, event.notice, NOTICE_ISSUER_GID, &issuer_gid);
	sa_put_gid(&sa_notice, event.notice, NOTICE_SUBJECT_GID, &subject);
	announce(administrator, &event);
}

void events_forward(struct administrator *administrator, const struct mad_message *trap)
{
	if (list_empty(&administrator->subscriptions))
		return;
	struct event event = { .port = sa_port_with_lid(administrator, trap->address.slid) };

	if (event.port == NO_INDEX)
		return;
	event.subject = port_gid(&administrator->fabric->ports[event.port]);
	memcpy(event.notice, trap->bytes + SMP_DATA_OFFSET, SMP_DATA_SIZE);
	sa_put_gid(&sa_notice, event.notice, NOTICE_ISSUER_GID, &event.subject);
	announce(administrator, &event);
}

static void scan_ports(struct administrator *administrator, bool tell)
{
	const struct fabric *fabric = administrator->fabric;

	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		const bool active = sa_knows(administrator, port);

		if (tell && active != administrator->was_active[port])
			events_report(administrator,
			              active ? TRAP_PORT_IN_SERVICE : TRAP_PORT_OUT_OF_SERVICE,
			              port, port_gid(&fabric->ports[port]));
		administrator->was_active[port] = active;
	}
}

void events_review(struct administrator *administrator)
{
	list_for_each(struct subscription, subscription, &administrator->subscriptions, link)
		if (subscription->registration !=
		    port_registration(&administrator->fabric->ports[subscription->port]))
			remove_subscription(subscription);
	if (administrator->was_active)
		scan_ports(administrator, true);
}

static uint16_t subscribe(struct sa_call *call, const uint8_t *info)
{
	struct administrator *administrator = call->administrator;

	if (!administrator->was_active) {
		administrator->was_active = calloc(call->fabric->root->port_room, sizeof(bool));
		if (!administrator->was_active)
			return SA_NO_RESOURCES;
		scan_ports(administrator, false);
	}
	struct subscription *subscription = malloc(sizeof(*subscription));

	if (!subscription)
		return SA_NO_RESOURCES;
	*subscription = (struct subscription){
		.port = call->requester,
		.registration = port_registration(&call->fabric->ports[call->requester]),
		.number = administrator->subscriptions_made++,
		.way_back = mad_reply_to(call->message, NULL, MAD_SIZE),
	};
	memcpy(subscription->info, info, INFO_SIZE);
	list_append(&administrator->subscriptions, &subscription->link);
	return MAD_STATUS_OK;
}

uint16_t subscription_set(struct sa_call *call)
{
	const bool wanted = sa_wanted(&call->pattern, INFORM_SUBSCRIBE);
	uint8_t info[INFO_SIZE];
	size_t count = 0;

	/* Reports go to the QP that subscribed, which only a request to stop has to name. */
	memcpy(info, call->pattern.record, sizeof(info));
	sa_put(&sa_inform_info, info, INFORM_SUBSCRIBE, true);
	sa_put(&sa_inform_info, info, INFORM_QPN, call->message->remote_qp);
	call_add(call, call->pattern.record);
	const struct sa_pattern same = { &sa_inform_info, ~COMPONENT(INFORM_RESPONSE_TIME), info };

	list_for_each(struct subscription, subscription, &call->administrator->subscriptions,
	              link) {
		count++;
		if (subscription->port != call->requester ||
		    sa_mismatches(&same, subscription->info))
			continue;
		if (!wanted)
			remove_subscription(subscription);
		return MAD_STATUS_OK;
	}
	if (!wanted)
		return SA_REQUEST_INVALID;
	return count < SUBSCRIPTIONS_MAX ? subscribe(call, info) : SA_NO_RESOURCES;
}

uint16_t subscriptions_get(struct sa_call *call)
{
	list_for_each(const struct subscription, subscription, &call->administrator->subscriptions,
	              link) {
		const struct gid gid = port_gid(&call->fabric->ports[subscription->port]);
		uint8_t record[SA_RECORD_MAX] = { 0 };

		sa_put_gid(&sa_subscription, record, SUBSCRIPTION_GID, &gid);
		sa_put(&sa_subscription, record, SUBSCRIPTION_NUMBER, subscription->number);
		memcpy(record + sa_offset(&sa_subscription, SUBSCRIPTION_INFO), subscription->info,
		       INFO_SIZE);
		if (call_may_see(call, subscription->port))
			call_offer(call, record);
	}
	return MAD_STATUS_OK;
}

void events_free(struct administrator *administrator)
{
	list_for_each(struct subscription, subscription, &administrator->subscriptions, link)
		remove_subscription(subscription);
	list_for_each(struct report, report, &administrator->reports, link)
		end_report(&report->request, NULL);
	free(administrator->was_active);
	administrator->was_active = NULL;
}
