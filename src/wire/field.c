#include "wire/field_inline.h"

void fields_encode(const struct field *fields, size_t count, const void *from, uint8_t *bytes)
{
	for (size_t i = 0; i < count; i++)
		field_encode(&fields[i], from, bytes);
}

void fields_decode(const struct field *fields, size_t count, const uint8_t *bytes, void *to)
{
	for (size_t i = 0; i < count; i++)
		field_decode(&fields[i], bytes, to);
}
