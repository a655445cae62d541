/* A stand-in for NVIDIA's driver, set up by environment variables. With -DBARE it lacks every optional function.
 *
 * FAKE_CARDS    "name|major|minor|PCI bus;…", in the driver's own order. A major below 0 is an error code.
 * FAKE_INIT     what cuInit does: a status, "hang" or "crash"
 * FAKE_VERSION  what cuDriverGetVersion gives
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct card { char name[64]; int major, minor, bus; } all[16], cards[16];
static int count;

int cuInit(unsigned flags) {
    const char *init = getenv("FAKE_INIT"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    int total = 0;
    puts("a driver may print");
    if (!strcmp(init, "hang")) for (;;) pause();
    if (!strcmp(init, "crash")) raise(SIGSEGV);
    if (atoi(init)) return atoi(init);
    for (char *text = strtok(strdup(getenv("FAKE_CARDS")), ";"); text; text = strtok(NULL, ";"), total++)
        sscanf(text, "%63[^|]|%d|%d|%d", all[total].name, &all[total].major, &all[total].minor, &all[total].bus);
    if (!visible) memcpy(cards, all, sizeof all), count = total;
    else for (char *text = strtok(strdup(visible), ","); text && (unsigned)atoi(text) < total; text = strtok(NULL, ","))
        cards[count++] = all[atoi(text)];
    return count ? 0 : 100;
}

int cuDriverGetVersion(int *version) { *version = atoi(getenv("FAKE_VERSION")); return 0; }
int cuDeviceGetCount(int *result) { *result = count; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (cards[device].major < 0) return -cards[device].major;
    if (attribute != 75 && attribute != 76) return 1;
    *value = attribute == 75 ? cards[device].major : cards[device].minor;
    return 0;
}

#ifndef BARE
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "%s", cards[device].name); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)24 << 30; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, cards[device].bus, 16); return 0; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_MADE_UP"; return 0; }

int cuDeviceGetPCIBusId(char *text, int size, int device) {
    snprintf(text, size, "0000:%02X:00.0", cards[device].bus);
    return 0;
}
#endif
