/*
 * Many connection lives on a fabric that loses, duplicates, reorders and delays MADs, while
 * programs are killed, hosts lose power and settings change. SOFTBAND_SEED replays a failure.
 */
#include "cm/conn.h"
#include "link/fault.h"
#include "stack/settings.h"
#include "support/sim.h"
#include "wire/mtu.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	HOSTS = 4,
	PROGRAMS = 2 * HOSTS, /* program p is on host p % HOSTS, and listens on service p / HOSTS */
	ROUNDS = 200,
	LIVES = 500, /* in a round */
	ENDS_MAX = 4 * LIVES,
};

enum phase {
	GONE,
	WAITING,
	TO_ACCEPT,
	TO_ESTABLISH,
	CONNECTED,
	OVER,
};

struct party {
	struct cm_client client;
	struct world *world;
	struct cm_id *id;
	unsigned program, life;
	enum phase phase;
	bool passive;
};

struct program {
	struct cm_server server;
	struct world *world;
	struct stack *stack;
};

/* What the listening side tells the other in its REP. */
struct agreement {
	uint32_t life, host, mtu, send_psn, receive_psn, remote_qpn;
};

struct life {
	uint32_t qpn, send_psn; /* the active side's */
	bool has_sent_data;
	unsigned passive_ends;
	bool lost_power; /* then nobody tells the survivor */
};

struct world {
	struct sim *sim;
	uint64_t random;
	struct program programs[PROGRAMS];
	uint32_t next_qpn[HOSTS];
	struct party ends[ENDS_MAX];
	struct life lives[LIVES];
	unsigned end_count, life_count, agreed, crashes;
};

static uint32_t below(struct world *world, uint32_t bound)
{
	return (uint32_t)((world->random = mix64(world->random)) % bound);
}

static struct agreement agreement_of(const struct party *end)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;

	assert_int_equal(cm_qp_attr(end->id, &attr, &mask), 0);
	attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(cm_qp_attr(end->id, &attr, &mask), 0);
	return (struct agreement){ end->life,   end->program % HOSTS, mtu_from_code(attr.path_mtu),
		                   attr.sq_psn, attr.rq_psn,          attr.dest_qp_num };
}

static void check_agreement(struct party *end, const struct cm_event *reply)
{
	const struct agreement ours = agreement_of(end);
	const struct host *hosts = end->world->sim->fabric.hosts;
	struct agreement theirs;

	memcpy(&theirs, reply->offer.data.bytes, sizeof(theirs));
	assert_int_equal(theirs.life, ours.life);
	assert_int_equal(theirs.mtu, ours.mtu);
	assert_int_equal(theirs.send_psn, ours.receive_psn);
	assert_int_equal(theirs.receive_psn, ours.send_psn);
	assert_int_equal(theirs.remote_qpn, end->world->lives[end->life].qpn);
	assert_true(ours.mtu <= host_cm_mtu(&hosts[ours.host]));
	assert_true(ours.mtu <= setting_get(&hosts[theirs.host], SETTING_PORT_MTU));
	if (setting_get(&hosts[ours.host], SETTING_CM_RETRY))
		assert_true(ours.mtu <= host_cm_mtu(&hosts[theirs.host]));
	end->world->lives[end->life].send_psn = ours.send_psn;
	end->world->agreed++;
}

static void take_event(struct cm_client *client, const struct cm_event *event)
{
	struct party *end = container_of(client, struct party, client);

	assert_int_not_equal(end->phase, GONE);
	assert_true(end->phase != OVER || event->kind == CM_EVENT_TIMEWAIT_EXIT);
	if (event->kind == CM_EVENT_REPLY || event->kind == CM_EVENT_ESTABLISHED)
		assert_int_equal(end->phase, WAITING);
	if (event->kind == CM_EVENT_REPLY)
		check_agreement(end, event);
	end->phase = event->kind == CM_EVENT_REPLY         ? TO_ESTABLISH
	             : event->kind == CM_EVENT_ESTABLISHED ? CONNECTED
	                                                   : OVER;
}

static struct party *new_end(struct world *world, unsigned program, unsigned life, bool passive)
{
	assert_true(world->end_count < ENDS_MAX && life < LIVES);
	struct party *end = &world->ends[world->end_count++];

	*end = (struct party){ .client.event = take_event,
		               .world = world,
		               .program = program,
		               .life = life,
		               .phase = passive ? TO_ACCEPT : WAITING,
		               .passive = passive };
	world->lives[life].passive_ends += passive;
	return end;
}

static bool take_request(struct cm_server *server, struct cm_id *id,
                         const struct cm_request *request)
{
	struct program *program = container_of(server, struct program, server);
	struct world *world = program->world;
	uint32_t life;

	if (!below(world, 50))
		return false;
	memcpy(&life, request->offer.data.bytes, sizeof(life));
	struct party *end = new_end(world, (unsigned)(program - world->programs), life, true);

	end->id = id;
	cm_set_client(id, &end->client);
	return true;
}

static void start_program(struct world *world, unsigned index)
{
	struct program *program = &world->programs[index];
	const struct cm_service service = { .id = index / HOSTS,
		                            .host = index % HOSTS,
		                            .port = NO_INDEX };
	struct cm_listener *listener;

	*program = (struct program){ { take_request },
		                     world,
		                     sim_join(world->sim,
		                              world->sim->fabric.hosts[index % HOSTS].name) };
	assert_int_equal(cm_listen(program->stack->cm, &service, &program->server, &listener), 0);
}

static void begin_life(struct world *world)
{
	const struct fabric *fabric = &world->sim->fabric;
	const uint32_t life = world->life_count++, program = below(world, PROGRAMS);
	struct cm_request request = {
		.port = fabric->hosts[program % HOSTS].main_port,
		.service_id = below(world, 50) ? below(world, 2) : 99,
		.qp_type = IBV_QPT_RC,
		.offer = { .qpn = world->next_qpn[program % HOSTS]++,
		           .data = { &life, sizeof(life) } },
	};
	struct party *end = new_end(world, program, life, false);

	world->lives[life] = (struct life){ .qpn = request.offer.qpn };
	assert_int_equal(path_to_port(fabric, request.port,
	                              fabric->hosts[below(world, HOSTS)].main_port, &request.path),
	                 0);
	request.path.mtu = 4096; /* as if the path record knew nothing of the far port */
	assert_int_equal(
		cm_connect(world->programs[program].stack->cm, &request, &end->client, &end->id),
		0);
}

static void forget(struct party *end)
{
	end->phase = GONE;
	end->world->lives[end->life].passive_ends -= end->passive;
}

static void destroy(struct party *end)
{
	cm_destroy(end->id);
	forget(end);
}

static void accept_request(struct party *end)
{
	const struct agreement agreement = agreement_of(end);
	const struct cm_offer offer = { .qpn = end->world->next_qpn[end->program % HOSTS]++,
		                        .data = { &agreement, sizeof(agreement) } };

	assert_int_equal(cm_accept(end->id, &offer), 0);
	end->phase = WAITING;
}

/* What a well-behaved program does next. */
static void proceed(struct party *end, bool hang_up)
{
	if (end->phase == TO_ACCEPT) {
		accept_request(end);
	} else if (end->phase == TO_ESTABLISH) {
		assert_int_equal(cm_establish(end->id, CM_NO_DATA), 0);
		end->phase = CONNECTED;
		end->world->lives[end->life].has_sent_data = true;
	} else if (end->phase == CONNECTED && hang_up) {
		assert_int_equal(cm_disconnect(end->id, CM_NO_DATA), 0);
		end->phase = WAITING;
	} else if (end->phase == OVER) {
		destroy(end);
	}
}

/* A duplicate REQ can give a life a second passive end, which gets no data. */
static bool has_data(const struct party *end)
{
	const struct life *life = &end->world->lives[end->life];

	return end->passive && life->has_sent_data && end->id->conn &&
	       end->id->conn->receive_psn == life->send_psn;
}

static void act_at_random(struct world *world)
{
	struct party *end = &world->ends[below(world, world->end_count)];
	const uint32_t whim = below(world, 100);

	if (end->phase == GONE)
		return;
	if (whim < 2)
		destroy(end);
	else if (whim < 4 && !cm_reject(end->id, CM_REJ_CONSUMER, CM_NO_DATA, CM_NO_DATA))
		end->phase = OVER;
	else if (whim < 8 && has_data(end) && !cm_notify(end->id, IBV_EVENT_COMM_EST))
		end->phase = CONNECTED;
	else if (whim < 10)
		cm_delay(end->id, 19);
	else
		proceed(end, whim < 30);
}

static void kill_program(struct world *world, unsigned index, bool power)
{
	for (struct party *end = world->ends; end < world->ends + world->end_count; end++) {
		if (end->program != index)
			continue;
		world->lives[end->life].lost_power |= power;
		if (end->phase != GONE)
			forget(end);
	}
	sim_kill(world->sim, world->programs[index].stack);
	start_program(world, index);
}

/* After a loss of power the host uses its recent QP numbers again. */
static void crash(struct world *world)
{
	const unsigned program = below(world, PROGRAMS), host = program % HOSTS;

	world->crashes++;
	if (below(world, 3)) {
		kill_program(world, program, false);
		return;
	}
	world->sim->fabric.hosts[host].powered_off = true;
	kill_program(world, host, true);
	kill_program(world, host + HOSTS, true);
	world->sim->fabric.hosts[host].powered_off = false;
	world->next_qpn[host] -= 50;
}

static void change_settings(struct world *world)
{
	static const char *const choices[] = {
		"cm.mtu=512",       "cm.mtu=2048",      "cm.mtu=4096",      "port.mtu=1024",
		"port.mtu=4096",    "port.mtu=4096",    "tavor_quirk=on",   "tavor_quirk=off",
		"cm.retry=on",      "cm.retry=on",      "cm.retry=off",     "cm.memory=on",
		"cm.memory=off",    "cm.sl=3",          "cm.sl=any",        "cm.redirect=n3",
		"cm.redirect=none", "cm.redirect=none", "cm.redirect=none", "cm.redirect=none",
	};

	for (unsigned host = 0; host < HOSTS; host++)
		sim_set(world->sim, world->sim->fabric.hosts[host].name,
		        choices[below(world, ARRAY_SIZE(choices))]);
}

/* Only the active side of a whole connection hangs up: everyone else has to be told. */
static void wind_down(struct world *world)
{
	for (unsigned pass = 0; pass < 14; pass++) {
		for (struct party *end = world->ends; end < world->ends + world->end_count; end++)
			proceed(end, !end->passive && world->lives[end->life].passive_ends);
		sim_advance(world->sim, pass < 8 ? 2 * SEC : 30 * SEC);
	}
	for (struct party *end = world->ends; end < world->ends + world->end_count; end++) {
		if (end->phase == GONE)
			continue;
		if (end->phase != CONNECTED || !world->lives[end->life].lost_power)
			fail_msg("the %s end of life %u is stuck in phase %d, state %d",
			         end->passive ? "passive" : "active", end->life, end->phase,
			         end->id->conn ? (int)end->id->conn->state : CM_IDLE);
		destroy(end);
	}
	sim_advance(world->sim, 30 * SEC);
}

static void assert_nothing_left(const struct world *world)
{
	const struct sim *sim = world->sim;

	assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_CM_CONN), 0);
	assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_CM_LISTENER), PROGRAMS);
	assert_true(list_empty(&sim->supervisor->cm->ids));
	for (unsigned i = 0; i < PROGRAMS; i++) {
		assert_true(list_empty(&world->programs[i].stack->cm->ids));
		assert_int_equal(process_deadline(&world->programs[i].stack->process), NEVER);
	}
}

static void play_round(struct world *world)
{
	world->end_count = world->life_count = 0;
	change_settings(world);
	while (world->life_count < LIVES) {
		begin_life(world);
		for (unsigned i = 0; i < 20; i++)
			act_at_random(world);
		if (!below(world, 200))
			crash(world);
		if (below(world, 2))
			sim_advance(world->sim, below(world, 60) * MSEC);
	}
	wind_down(world);
	assert_nothing_left(world);
}

static void add_faults(struct world *world)
{
	static const enum fault_action actions[] = { FAULT_DROP, FAULT_DUPLICATE, FAULT_REORDER,
		                                     FAULT_DELAY };

	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		const struct fault_rule rule = {
			.action = actions[i],
			.value = 1500 * MSEC,
			.from = EVERY_PORT,
			.to = EVERY_PORT,
			.count = FAULT_ALWAYS,
			.seed = below(world, UINT32_MAX),
			.rate = 0.07,
		};

		assert_int_equal(faults_add(&world->sim->fabric, &rule, NULL), 0);
	}
}

/* A run in which something never happened would prove little. */
static void assert_eventful(const struct world *world)
{
	print_message("%u lives, %u agreed, %u crashes\n", ROUNDS * LIVES, world->agreed,
	              world->crashes);
	assert_true(world->agreed > ROUNDS * LIVES / 2);
	for (enum cm_counter counter = 0; counter < CM_COUNTERS; counter++) {
		uint64_t total = 0;

		for (uint32_t host = 0; host < HOSTS; host++)
			total += cm_counter(&world->sim->fabric, host, counter);
		print_message("%s %" PRIu64 "\n", cm_counter_name(counter), total);
		if (counter != CM_COUNT_MALFORMED && counter != CM_COUNT_TIMEOUTS)
			assert_true(total > 50);
	}
}

static void both_ends_agree_and_nothing_leaks(UNUSED void **state)
{
	const char *seed = getenv("SOFTBAND_SEED") ?: "1";
	struct world *world = calloc(1, sizeof(*world));

	print_message("SOFTBAND_SEED=%s\n", seed);
	world->random = strtoull(seed, NULL, 0);
	world->sim = sim_start(NULL);
	add_faults(world);
	for (unsigned i = 0; i < PROGRAMS; i++) {
		world->next_qpn[i % HOSTS] = 1 << 16;
		start_program(world, i);
	}
	for (unsigned round = 0; round < ROUNDS; round++)
		play_round(world);
	assert_eventful(world);
	sim_stop(world->sim);
	free(world);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(both_ends_agree_and_nothing_leaks) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
