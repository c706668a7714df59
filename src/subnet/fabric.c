#include "subnet/fabric.h"

#include "base/sys.h"
#include "report/finding_log.h"
#include "subnet/adapter/catalog.h"

#include <string.h>
#include <strings.h>

void fabric_find_tables(struct fabric *fabric)
{
	fabric->root = segment_at(&fabric->segment, 0);
	fabric->nodes = segment_at(&fabric->segment, fabric->root->nodes);
	fabric->ports = segment_at(&fabric->segment, fabric->root->ports);
	fabric->hosts = segment_at(&fabric->segment, fabric->root->hosts);
}

static int finish_opening(struct fabric *fabric, int directory, struct journal *journal,
                          struct error *err)
{
	fabric_find_tables(fabric);
	fabric->segment.journal = journal;
	fabric->findings = NULL;
	fabric->directory = fd_keep(sys_open(directory, ".", O_RDONLY | O_DIRECTORY));
	if (journal && fabric->directory >= 0)
		return 0;
	const int result = journal ? fail(err, -fabric->directory, "cannot open the fabric: %s",
	                                  strerror(-fabric->directory))
	                           : -EIO;

	fabric_close(fabric);
	return result;
}

int fabric_create(struct fabric *fabric, int directory, struct error *err)
{
	/* A new file, since programs of an earlier fabric may still have the old one mapped. */
	sys(unlinkat, directory, SEGMENT_FILE, 0);
	const int fd = fd_keep(sys_open(directory, SEGMENT_FILE, O_RDWR | O_CREAT | O_EXCL));

	if (fd < 0)
		return fail(err, -fd, "cannot make the fabric's segment: %s", strerror(-fd));
	int result = segment_create(&fabric->segment, fd, sizeof(struct fabric_root), err);

	if (!result)
		result = finish_opening(fabric, directory, journal_create(directory, err), err);
	if (result)
		return result;
	sys(getrandom, &fabric->root->salt, sizeof(fabric->root->salt), 0);
	fabric->root->config_epoch = 1;
	fabric->root->link_epoch = 1;
	fabric->root->captured = EVERY_PORT;
	fabric->root->models[0] = catalog_entry(CATALOG_DEFAULT).model;
	fabric->root->model_count = 1;
	return 0;
}

/* Now, since a program may have no descriptor left when it has something to report. */
static int open_findings(struct fabric *fabric, struct error *err)
{
	struct stat status;

	if (!fabric->root->check.on || sys(newfstatat, fabric->directory, FINDING_LOG_FILE, &status,
	                                   AT_SYMLINK_NOFOLLOW) == -ENOENT)
		return 0;
	fabric->findings = finding_log_open(fabric->directory, FINDING_LOG_FILE, err);
	if (fabric->findings)
		return 0;
	fabric_close(fabric);
	return -EIO;
}

int fabric_open(struct fabric *fabric, int directory, struct error *err)
{
	const int fd = fd_keep(sys_open(directory, SEGMENT_FILE, O_RDWR));

	if (fd == -ENOENT)
		return fail(err, ENOENT, "the fabric is not up");
	if (fd < 0)
		return fail(err, -fd, "cannot open the fabric's segment: %s", strerror(-fd));
	const int result = segment_open(&fabric->segment, fd, err);

	return result ?: finish_opening(fabric, directory, journal_open(directory, err), err) ?: open_findings(fabric, err);
}

void fabric_close(struct fabric *fabric)
{
	finding_log_close(fabric->findings);
	journal_close(fabric->segment.journal);
	fd_release(fabric->directory);
	segment_close(&fabric->segment);
}

int fabric_commit(const struct fabric *fabric, uint32_t nodes, uint32_t ports, uint32_t hosts,
                  struct error *err)
{
	const struct fabric_root *root = fabric->root;

	if (!root->nodes || !root->ports || !root->hosts ||
	    segment_commit(&fabric->segment, root->nodes, nodes * sizeof(struct node)) ||
	    segment_commit(&fabric->segment, root->ports, ports * sizeof(struct port)) ||
	    segment_commit(&fabric->segment, root->hosts, hosts * sizeof(struct host)))
		return fail(err, ENOSPC,
		            "no room for the fabric in shared memory; " NO_MEMORY_CURE);
	return 0;
}

int fabric_size(struct fabric *fabric, uint32_t nodes, uint32_t ports, uint32_t hosts,
                struct error *err)
{
	struct fabric_root *root = fabric->root;

	root->node_room = nodes + ADDED_ADAPTERS_MAX;
	root->port_room = ports + 2 * ADDED_ADAPTERS_MAX;
	root->host_room = hosts + ADDED_HOSTS_MAX;
	root->nodes = segment_reserve(&fabric->segment, root->node_room * sizeof(struct node));
	root->ports = segment_reserve(&fabric->segment, root->port_room * sizeof(struct port));
	root->hosts = segment_reserve(&fabric->segment, root->host_room * sizeof(struct host));
	const int result = fabric_commit(fabric, nodes, ports, hosts, err);

	if (result < 0)
		return result;
	root->node_count = nodes;
	root->port_count = ports;
	root->host_count = hosts;
	fabric_find_tables(fabric);
	return 0;
}

void fabric_links_changed(const struct fabric *fabric)
{
	fabric->root->link_epoch += 2; /* epochs start odd, and so are never zero */
}

void fabric_tables_changed(const struct fabric *fabric)
{
	fabric->root->config_epoch += 2;
	fabric_links_changed(fabric);
}

uint32_t fabric_find_host(const struct fabric *fabric, const char *name)
{
	for (uint32_t host = 0; host < fabric->root->host_count; host++)
		if (!fabric->hosts[host].removed && strcasecmp(fabric->hosts[host].name, name) == 0)
			return host;
	return NO_INDEX;
}

uint32_t fabric_next_host(const struct fabric *fabric, uint32_t host)
{
	while (++host < fabric->root->host_count)
		if (!fabric->hosts[host].removed)
			return host;
	return NO_INDEX;
}

uint32_t fabric_count_hosts(const struct fabric *fabric)
{
	uint32_t count = 0;

	fabric_for_each_host(host, fabric)
		count++;
	return count;
}

uint64_t fabric_report(const struct fabric *fabric, uint32_t host, struct failure failure)
{
	return journal_write(fabric->segment.journal,
	                     host == NO_INDEX ? "" : fabric->hosts[host].name, failure);
}
