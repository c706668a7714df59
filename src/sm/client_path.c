/*
 * Path lookups. The built-in administrator's answer is worked out on the spot. Another's is kept
 * until a port or a table changes, and lookups that overlap share one request.
 */
#include "sm/client_private.h"
#include "sm/manager.h"
#include "subnet/pkeys.h"

#include <stdlib.h>

FAILURE(NO_PATH, "no_path",
        "asked for a path to {dgid}, but the subnet administrator has none. Check that the port is "
        "active, and that the two share a partition of which one is a full member.");
FAILURE(PATH_WITHOUT_MTU, "no_path", "asked for a path to {dgid}, " NO_MTU_EXPLANATION);

enum {
	CACHE_SIZE = 4096
};

struct path_key {
	uint32_t port;
	uint16_t pkey;
	struct gid dgid;
	uint64_t service_id;
	uint8_t qos_class;
};

struct cached_path {
	uint32_t epoch; /* zero if the entry is empty */
	struct path_key key;
	struct path path;
};

struct search {
	struct sa_client *client;
	struct sa_query query;
	struct path_key key;
	uint32_t epoch;
	struct list lookups, link;
};

static bool keys_equal(const struct path_key *a, const struct path_key *b)
{
	return a->port == b->port && a->pkey == b->pkey && gid_equal(&a->dgid, &b->dgid) &&
	       a->service_id == b->service_id && a->qos_class == b->qos_class;
}

static struct cached_path *cache_entry(const struct sa_client *client, const struct path_key *key)
{
	const uint64_t hash =
		mix64(mix64(gid_guid(&key->dgid)) + key->port) + key->pkey + key->service_id;

	return &client->cache[hash % CACHE_SIZE];
}

static void end_search(struct sa_query *query, int status, const uint8_t *record)
{
	struct search *search = container_of(query, struct search, query);
	struct path path = { 0 };

	list_remove(&search->link);
	if (status == 0 && !(path = path_decode(record)).mtu) {
		process_report(search->client->process, PATH_WITHOUT_MTU,
		               gid_text(&search->key.dgid).text);
		status = -EHOSTUNREACH;
	} else if (status == 0) {
		path.pkey = port_pkey(&search->client->fabric->ports[query->port], path.pkey);
		*cache_entry(search->client, &search->key) =
			(struct cached_path){ search->epoch, search->key, path };
	} else if (status == -ENOENT || status == -EINVAL) {
		process_report(search->client->process, NO_PATH, gid_text(&search->key.dgid).text);
		status = -EHOSTUNREACH;
	}
	for (struct sa_lookup *lookup;
	     (lookup = list_first(&search->lookups, struct sa_lookup, link));) {
		list_remove(&lookup->link);
		lookup->done(lookup, status, status ? NULL : &path);
	}
	free(search);
}

static int ask(struct search *search)
{
	const struct path_key *key = &search->key;
	const struct gid sgid = port_gid(&search->client->fabric->ports[key->port]);
	const uint64_t components =
		COMPONENT(PATH_DGID) | COMPONENT(PATH_SGID) | COMPONENT(PATH_REVERSIBLE) |
		COMPONENT(PATH_COUNT) | (key->pkey ? COMPONENT(PATH_PKEY) : 0) |
		(key->service_id ? COMPONENT(PATH_SERVICE_HIGH) | COMPONENT(PATH_SERVICE_LOW) : 0) |
		(key->qos_class ? COMPONENT(PATH_QOS_CLASS) : 0);
	uint8_t record[PATH_RECORD_SIZE] = { 0 };

	sa_put_gid(&sa_path, record, PATH_DGID, &key->dgid);
	sa_put_gid(&sa_path, record, PATH_SGID, &sgid);
	sa_put(&sa_path, record, PATH_REVERSIBLE, true);
	sa_put(&sa_path, record, PATH_COUNT, 1);
	sa_put(&sa_path, record, PATH_PKEY, key->pkey);
	sa_put(&sa_path, record, PATH_SERVICE_HIGH, key->service_id >> 32);
	sa_put(&sa_path, record, PATH_SERVICE_LOW, key->service_id);
	sa_put(&sa_path, record, PATH_QOS_CLASS, key->qos_class);
	return sa_ask(search->client, &search->query, MAD_METHOD_GET,
	              &(struct sa_pattern){ &sa_path, components, record });
}

static int await_search(struct sa_client *client, struct sa_lookup *lookup,
                        const struct path_key *key)
{
	list_for_each(struct search, search, &client->searches, link)
		if (keys_equal(&search->key, key)) {
			list_append(&search->lookups, &lookup->link);
			return -EINPROGRESS;
		}
	struct search *search = malloc(sizeof(*search));

	if (!search)
		return -ENOMEM;
	*search = (struct search){ .client = client,
		                   .query = { .port = key->port, .done = end_search },
		                   .key = *key,
		                   .epoch = client->fabric->root->config_epoch };
	const int result = ask(search);

	if (result) {
		free(search);
		return result;
	}
	list_init(&search->lookups);
	list_append(&search->lookups, &lookup->link);
	list_append(&client->searches, &search->link);
	return -EINPROGRESS;
}

int sa_find_path(struct sa_client *client, struct sa_lookup *lookup, struct path *path)
{
	const struct fabric *fabric = client->fabric;
	const struct path_key key = { lookup->port, lookup->pkey, lookup->dgid, lookup->service_id,
		                      lookup->qos_class };

	if (sm_builtin_rules(fabric, key.port))
		return path_to_gid(fabric, key.port, &key.dgid, path)
		               ?: path_choose_partition(fabric, key.port,
		                                        port_by_gid(fabric, &key.dgid), key.pkey,
		                                        path);
	if (!client->cache && !(client->cache = calloc(CACHE_SIZE, sizeof(*client->cache))))
		return -ENOMEM;
	const struct cached_path *cached = cache_entry(client, &key);

	if (cached->epoch != fabric->root->config_epoch || !keys_equal(&cached->key, &key))
		return await_search(client, lookup, &key);
	*path = cached->path;
	return 0;
}

/* The search goes on, for the cache. */
void sa_cancel_lookup(struct sa_lookup *lookup)
{
	if (lookup->link.next)
		list_remove(&lookup->link);
}

void searches_free(struct sa_client *client)
{
	list_for_each(struct search, search, &client->searches, link)
		free(search);
}
