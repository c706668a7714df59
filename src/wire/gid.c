#include "wire/gid.h"

#include <arpa/inet.h>

struct gid_text gid_text(const struct gid *gid)
{
	struct gid_text out;

	if (gid_is_ipv4(gid))
		inet_ntop(AF_INET, gid_ipv4_bytes(gid), out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, gid->raw, out.text, sizeof(out.text));
	return out;
}
