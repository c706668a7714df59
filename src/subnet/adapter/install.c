#include "subnet/adapter/install.h"

#include "subnet/adapter/figures.h"
#include "subnet/address.h"
#include "subnet/pkeys.h"
#include "subnet/topology/naming.h"

#include <errno.h>

int adapter_check_link(const struct adapter_model *model, enum link_layer link, struct error *err)
{
	static const struct {
		enum adapter_feature needs;
		const char *name, *cure;
	} LINKS[] = {
		[LINK_INFINIBAND] = { FEATURE_INFINIBAND, "InfiniBand", "--link ethernet" },
		[LINK_ETHERNET] = { FEATURE_ROCE, "Ethernet", "--link infiniband" },
		[LINK_NETWORK] = { FEATURE_ROCE_V2, "RoCEv2", "no --roce" },
	};

	if (adapter_has(model, LINKS[link].needs))
		return 0;
	return fail(err, EINVAL,
	            "the adapter (%s) has no %s port: it needs a fabric started with %s",
	            model->title, LINKS[link].name, LINKS[link].cure);
}

int adapter_store(const struct fabric *fabric, struct adapter_model model, struct error *err)
{
	struct fabric_root *root = fabric->root;
	uint32_t count = root->model_count;

	adapter_fit(&model);
	/* Padding that differs would only have it stored twice. */
	for (uint32_t index = 0; index < count; index++)
		/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison) */
		if (memcmp(&root->models[index], &model, sizeof(model)) == 0)
			return (int)index;
	while (count < FABRIC_MODELS_MAX &&
	       !atomic_compare_exchange_weak(&root->model_count, &count, count + 1))
		continue;
	if (count == FABRIC_MODELS_MAX)
		return fail(err, ENOSPC, "a fabric takes at most %d adapter models in its life",
		            FABRIC_MODELS_MAX);
	memcpy(&root->models[count], &model, sizeof(model));
	return (int)count;
}

int adapter_check_pkeys(const struct fabric *fabric, const struct host *host,
                        const struct adapter_model *model, struct error *err)
{
	if (fabric->root->link_layer != LINK_INFINIBAND)
		return 0;
	host_for_each_port(port, fabric, host)
		for (uint32_t index = model->pkey_tbl_len; index < PKEY_TABLE_SIZE; index++)
			if (port_pkey_at(&fabric->ports[port], index))
				return fail(err, EINVAL,
				            "%s is in more partitions than the adapter (%s) has "
				            "P_Keys, %u",
				            host->name, model->title, model->pkey_tbl_len);
	return 0;
}

static bool has_device(const struct fabric *fabric, const struct host *host, const char *name)
{
	for (uint32_t node = host->first_adapter; node != NO_INDEX;
	     node = fabric->nodes[node].next_adapter)
		if (strcmp(fabric->nodes[node].device, name) == 0)
			return true;
	return false;
}

void adapter_install(const struct fabric *fabric, const struct host *host, uint8_t model,
                     bool rename)
{
	const char *old = adapter_of(fabric, host->first_adapter)->device;
	unsigned place = 0;

	for (uint32_t index = host->first_adapter; index != NO_INDEX; place++) {
		struct node *node = &fabric->nodes[index];
		const struct device_name name =
			naming_nth_device(fabric->root->models[model].device, place);

		if (rename && strcmp(node->device, naming_nth_device(old, place).text) == 0 &&
		    !has_device(fabric, host, name.text))
			naming_rename(node->device, node->description, name.text);
		node->model = model;
		index = node->next_adapter;
	}
}
