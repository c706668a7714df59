/* Reading and showing the settings of all layers. */
#pragma once

#include "subnet/settings.h"

/* In the order that they are shown; NULL after the last. */
const struct setting_definition *setting_at(size_t index);
/* Gives every host of a new fabric the defaults. */
void settings_reset(const struct fabric *fabric);
/* For a host that is being added, with adapters of this model. */
void settings_reset_host(const struct fabric *fabric, struct host *host, uint8_t model);
/* As adapter_install. Settings that had the old model's default get the new one's. */
void settings_change_adapter(const struct fabric *fabric, struct host *host, uint8_t index,
                             bool rename);
/* Whether the host's ports can carry that much, with that model. */
int settings_check_mtu(const struct adapter_model *model, const char *host, uint64_t mtu,
                       struct error *err);

/*
 * Applies each "KEY=VALUE" to a host, or to every host if `host` is NO_INDEX, and tells the fabric.
 * If any is wrong, nothing changes.
 */
int settings_set(const struct fabric *fabric, uint32_t host, const char *const *assignments,
                 size_t count, struct error *err);
/* Reads "port.mtu=VALUE", the one setting that a switch or a single port has; zero for default. */
int settings_parse_port_mtu(const struct fabric *fabric, const char *assignment, uint16_t *mtu,
                            struct error *err);

struct setting_text {
	char text[NAME_SIZE];
	bool is_number;
};

/* The value in effect, spelled as settings_set takes it. */
struct setting_text setting_show(const struct fabric *fabric, const struct host *host,
                                 const struct setting_definition *definition);
