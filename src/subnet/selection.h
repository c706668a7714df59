/* Ports as commands name them: HOST, HOST/DEVICE or SWITCH, perhaps with /N; or an address. */
#pragma once

#include "subnet/fabric.h"

static inline struct selection ports_of_host(uint32_t host)
{
	return (struct selection){ host, NO_INDEX, 0 };
}

struct selection ports_of_node(const struct fabric *fabric, uint32_t node);
struct selection port_alone(const struct fabric *fabric, uint32_t port);

static inline bool selection_is_all(const struct selection *set)
{
	return set->host == NO_INDEX && set->node == NO_INDEX;
}

static inline bool selection_is_switch(const struct selection *set)
{
	return set->host == NO_INDEX && set->node != NO_INDEX;
}

/* With or without a cable. Only EVERY_PORT has NO_INDEX. */
bool selection_has(const struct fabric *fabric, const struct selection *set, uint32_t port);
/* Whether the set has any port of the node. */
bool selection_meets(const struct fabric *fabric, const struct selection *set, uint32_t node);

/* Names are in any letter case. Fails with the cause, and the nearest names for an unknown one. */
int selection_lookup(const struct fabric *fabric, const char *text, struct selection *set,
                     struct error *err);
/* The same, for what only a host's ports do. */
int host_ports_lookup(const struct fabric *fabric, const char *text, struct selection *set,
                      struct error *err);
/* The host with this name or IP address. */
int host_lookup(const struct fabric *fabric, const char *name, uint32_t *host, struct error *err);

struct port_name {
	char text[2 * NAME_SIZE + sizeof("//255")];
};

/* What selection_lookup reads back. A switch whose description is not unique goes by its GUID. */
struct port_name selection_name(const struct fabric *fabric, const struct selection *set);
/* As in "n1/mlx5_0/1" and "sw1/3". */
struct port_name port_name(const struct fabric *fabric, uint32_t port);
