/* XRC domains. */
#include "transport/xrc.h"
#include "verbs/driver.h"

#include <errno.h>
#include <fcntl.h>

int xrcd_open(struct hca *hca, uint32_t node, uint64_t name, int flags, struct xrcd *xrcd)
{
	const int refusal = verb_permitted(hca, node, "open_xrcd")
	                            ?: verb_check_feature(hca, node, "open_xrcd",
	                                                  adapter_has(adapter_of(hca->fabric, node),
	                                                              FEATURE_XRC),
	                                                  "XRC transport");
	const uint64_t domain = mix64(mix64(name ? name : process_random(hca->process)) + node) | 1;

	if (refusal)
		return refusal;
	const bool exists = xrc_find_holder(hca->fabric, domain, 0);

	/* Linux's codes. */
	if (name && !exists && !(flags & O_CREAT))
		return verb_refuse(hca, node, EAGAIN, "open_xrcd",
		                   "that file has no XRC domain, and O_CREAT is not set");
	if (exists && flags & O_EXCL)
		return verb_refuse(hca, node, EINVAL, "open_xrcd",
		                   "that file has an XRC domain already, and O_EXCL is set");
	*xrcd = (struct xrcd){ .node = node, .domain = domain };
	xrcd->reference = xrc_make_reference(hca, domain, NULL);
	return xrcd->reference
	               ? 0
	               : verb_refuse(hca, node, ENOMEM, "open_xrcd", "shared memory is full");
}

int xrcd_close(struct hca *hca, struct xrcd *xrcd)
{
	if (xrcd->users)
		return -EBUSY;
	if (!hca->process->inherited)
		xrc_drop_reference(hca->fabric, xrcd->reference);
	return 0;
}
