/* Only ioctls that ask, since the machine's own interfaces get those that are not about ours. */
#include "attach/net/interface.h"
#include "base/sys.h"
#include "calls.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

static const unsigned CODES[] = { SIOCGIFNAME,   SIOCGIFCONF,  SIOCGIFFLAGS, SIOCGIFADDR,
	                          SIOCGIFMTU,    SIOCGIFINDEX, SIOCGIFMAP,   SIOCGIFNETMASK,
	                          SIOCGIFHWADDR, SIOCETHTOOL };
static const uint32_t QUESTIONS[] = { ETHTOOL_GLINK, ETHTOOL_GSET, ETHTOOL_GDRVINFO };
static int fd;

static long try_ioctl(struct input input, bool is_trapped, uint8_t after[MEMORY_SIZE])
{
	const unsigned code = CODES[input_u8(&input) % ARRAY_SIZE(CODES)];
	const uint8_t patience = input_u8(&input) % 4, question = input_u8(&input);
	struct ifreq *request = (struct ifreq *)memory;
	struct ifconf *list = (struct ifconf *)memory;
	uint32_t *data = (uint32_t *)(request + 1);
	long result = TRAP_CONTINUE;

	memset(memory, 0, MEMORY_SIZE);
	input_fill(&input, request, sizeof(*request));
	request->ifr_name[IF_NAMESIZE - 1] = '\0';
	if (code == SIOCGIFCONF) {
		*list = (struct ifconf){ (int8_t)question * 16,
			                 { question % 2 ? NULL : (char *)data } };
	} else if (code == SIOCETHTOOL) {
		*data = QUESTIONS[question % ARRAY_SIZE(QUESTIONS)];
		request->ifr_data = (char *)data;
	}
	const struct trap call = { .args = { (uint64_t)fd, code, (uintptr_t)memory } };

	if (is_trapped)
		result = listener_call(serve_interface_ioctl, call, patience);
	if (!is_trapped)
		result = interface_ioctl(fd, code, memory) < 0 ? -errno : 0;
	else if (result == TRAP_CONTINUE)
		result = sys(ioctl, fd, code, memory);
	memcpy(after, memory, MEMORY_SIZE);
	return result;
}

void call_interface_ioctl(struct input *input)
{
	static uint8_t ours[MEMORY_SIZE], preloads[MEMORY_SIZE];

	assert_int_equal(try_ioctl(*input, true, ours), try_ioctl(*input, false, preloads));
	assert_memory_equal(ours, preloads, MEMORY_SIZE);
}

void start_interfaces(uint8_t selector)
{
	static struct seed seed;
	struct ifreq request = { .ifr_name = "ib0" };

	fd = socket(AF_INET, SOCK_DGRAM, 0);
	assert_int_equal(interface_ioctl(fd, SIOCGIFINDEX, &request), 0);
	for (unsigned code = 0; code < ARRAY_SIZE(CODES); code++) {
		seed_bytes(&seed, (const uint8_t[]){ selector, code, 0, 100 }, 4);
		seed_bytes(&seed, &request, sizeof(request));
		seed_offer(&seed);
	}
}
