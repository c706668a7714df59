# See support/mirror.h.
target_link_options(${name} PRIVATE -Wl,--wrap=network_send -Wl,--wrap=ip_route_mtu)
