#include "daemon/ipoib/protocol.h"

#include "base/parcel.h"

#include <errno.h>
#include <sys/socket.h>

bool ipoibd_send(int socket, const struct ipoibd_message *message,
                 const struct namespaces *namespaces)
{
	struct ipoibd_message copy = *message;
	const struct parcel parcel =
		namespaces ? (struct parcel){ { namespaces->user, namespaces->network } }
			   : PARCEL_EMPTY;

	return parcel_send(socket, (struct iovec){ &copy, sizeof(copy) }, parcel, MSG_DONTWAIT) > 0;
}

bool ipoibd_receive(int socket, struct ipoibd_message *message, struct namespaces *namespaces)
{
	struct parcel parcel;
	const ssize_t size =
		parcel_receive(socket, (struct iovec){ message, sizeof(*message) }, &parcel, 0);

	if (size == sizeof(*message) && namespaces && parcel.fds[1] >= 0)
		*namespaces = (struct namespaces){ parcel.fds[0], parcel.fds[1] };
	else
		parcel_close(parcel);
	message->error.text[sizeof(message->error.text) - 1] = '\0';
	errno = size < 0 ? (int)-size : 0;
	return size == sizeof(*message);
}
