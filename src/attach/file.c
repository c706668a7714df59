#include "attach/file.h"

#include "attach/attach.h"
#include "attach/real.h"
#include "ulp/sdp/tcp.h"

#include <pthread.h>

enum {
	TABLE_SIZE = 1 << 20, /* Linux's default ceiling on descriptor numbers */
};

/* Written under attach_lock. Only the pages below `table_end` are ever touched. */
static struct file *_Atomic table[TABLE_SIZE];
static _Atomic unsigned table_end;
static _Atomic bool distrusted;

bool file_is_ours(int fd)
{
	return (unsigned)fd < atomic_load_explicit(&table_end, memory_order_relaxed) &&
	       atomic_load_explicit(&table[fd], memory_order_relaxed);
}

static void set_entry(unsigned fd, struct file *file)
{
	if (file)
		file->references++;
	attach_lock();
	struct file *replaced = atomic_exchange(&table[fd], file);

	table_end = MAX(table_end, fd + 1);
	attach_unlock();
	file_put(replaced);
}

int file_install(struct file *file, int fd)
{
	if ((unsigned)fd >= TABLE_SIZE)
		return -EMFILE;
	set_entry((unsigned)fd, file);
	return fd;
}

int file_close(int fd)
{
	if (unlikely(file_is_ours(fd)))
		file_forget((unsigned)fd, (unsigned)fd);
	return real()->close(fd);
}

bool files_exist(void)
{
	return atomic_load_explicit(&table_end, memory_order_relaxed);
}

int files_end(void)
{
	return (int)table_end;
}

void files_distrust_table(void)
{
	distrusted = true;
}

static COLD struct file *unless_replaced(struct file *file, int fd)
{
	if (!file || !file->inode || tcp_inode(fd) == file->inode)
		return file;
	if (table[fd] == file)
		file_forget((unsigned)fd, (unsigned)fd);
	file_put(file);
	return NULL;
}

struct file *file_get(int fd)
{
	if (likely(!file_is_ours(fd)))
		return NULL;
	attach_lock();
	struct file *file = table[fd];

	if (file)
		file->references++;
	attach_unlock();
	return unlikely(distrusted) ? unless_replaced(file, fd) : file;
}

struct file *file_get_kind(int fd, const struct file_ops *ops)
{
	struct file *file = file_get(fd);

	if (!file || file->ops == ops)
		return file;
	file_put(file);
	return NULL;
}

bool file_try_get(struct file *file)
{
	uint32_t references = file->references;

	while (references &&
	       !atomic_compare_exchange_weak(&file->references, &references, references + 1))
		continue;
	return references;
}

int file_descriptor(const struct file *file, int likely_fd)
{
	if (file_is_ours(likely_fd) && table[likely_fd] == file)
		return likely_fd;
	for (unsigned fd = 0; fd < table_end; fd++)
		if (table[fd] == file)
			return (int)fd;
	return -1;
}

void file_put(struct file *file)
{
	if (!file || --file->references > 0 || !file->ops->release)
		return;
	const int saved_errno = errno;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	file->ops->release(file);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

void file_copied(int from, int to)
{
	if (likely(!file_is_ours(from) && !file_is_ours(to)) || (unsigned)to >= TABLE_SIZE ||
	    in_vfork_child())
		return;
	struct file *file = file_get(from);

	set_entry((unsigned)to, file);
	file_put(file);
}

NEVER_INLINE void file_forget(unsigned first, unsigned last)
{
	for (unsigned fd = first; fd <= last && fd < table_end; fd++) {
		if (!file_is_ours((int)fd))
			continue;
		if (in_vfork_child())
			return;
		set_entry(fd, NULL);
	}
}
