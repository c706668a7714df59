#include "negotiator.h"

#include "app.h"
#include "attach/file.h"
#include "negotiate/libc.h"
#include "negotiate/options.h"
#include "negotiate/port.h"

#include <stdio.h>

static uint8_t preference;

void negotiator_prefer(uint8_t mtu)
{
	preference = mtu;
}

uint8_t preferred_mtu(void)
{
	return preference;
}

void report(const char *format, ...)
{
	char message[400];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
}

void ports_prepare(void)
{
}

void ports_forget(void)
{
}

uint8_t port_mtu(const struct rdma_ucm_query_addr_resp *ends)
{
	return ends->port_num == 1 ? IBV_MTU_4096 : IBV_MTU_2048;
}

static int open_rdma_cm(const char *path, int flags UNUSED, ...)
{
	assert_string_equal(path, RDMA_CM_DEVICE);
	return (int)libc_result(app_open("rdma_cm"));
}

static ssize_t write_device(int fd, const void *bytes, size_t size)
{
	return libc_result(app_write(fd, bytes, size));
}

const struct next *next(void)
{
	static const struct next functions = {
		.open = open_rdma_cm,
		.fstat = fstat,
		.write = write_device,
		.close = file_close,
	};

	return &functions;
}
