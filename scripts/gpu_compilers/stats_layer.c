// A Vulkan layer that prints what VK_KHR_pipeline_executable_properties says of each compute
// pipeline: lines of "@@stat name=value", then "@@ir name" and the assembly. For one device.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vk_layer.h>
#include <vulkan/vulkan.h>

#define MOST 64
#define NEXT(name) ((PFN_##name)next_of_device(device, #name))

static PFN_vkGetInstanceProcAddr next_of_instance;
static PFN_vkGetDeviceProcAddr next_of_device;
static VkInstance instance;

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *memory, VkInstance *made) {
    VkLayerInstanceCreateInfo *link = (void *)info->pNext;
    while (link->sType != VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO || link->function != VK_LAYER_LINK_INFO)
        link = (void *)link->pNext;
    next_of_instance = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = ((PFN_vkCreateInstance)next_of_instance(NULL, "vkCreateInstance"))(info, memory, made);
    instance = *made;
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo *info, const VkAllocationCallbacks *memory, VkDevice *made) {
    VkLayerDeviceCreateInfo *link = (void *)info->pNext;
    while (link->sType != VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO || link->function != VK_LAYER_LINK_INFO)
        link = (void *)link->pNext;
    PFN_vkGetInstanceProcAddr next = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    next_of_device = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;

    const char *extensions[info->enabledExtensionCount + 1];
    memcpy(extensions, info->ppEnabledExtensionNames, info->enabledExtensionCount * sizeof *extensions);
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, (void *)info->pNext, VK_TRUE};
    VkDeviceCreateInfo extended = *info;
    extensions[extended.enabledExtensionCount++] = "VK_KHR_pipeline_executable_properties";
    extended.ppEnabledExtensionNames = extensions;
    extended.pNext = &feature;
    return ((PFN_vkCreateDevice)next(instance, "vkCreateDevice"))(gpu, &extended, memory, made);
}

static void print_statistics(VkDevice device, const VkPipelineExecutableInfoKHR *executable) {
    uint32_t count = 1;
    VkPipelineInfoKHR pipeline = {VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, NULL, executable->pipeline};
    VkPipelineExecutablePropertiesKHR properties = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR};
    NEXT(vkGetPipelineExecutablePropertiesKHR)(device, &pipeline, &count, &properties);
    fprintf(stderr, "@@stat subgroup=%u\n", properties.subgroupSize);

    VkPipelineExecutableStatisticKHR all[MOST] = {0};
    for (count = 0; count < MOST; count++) all[count].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    NEXT(vkGetPipelineExecutableStatisticsKHR)(device, executable, &count, all);
    for (VkPipelineExecutableStatisticKHR *each = all; each < all + count; each++) {
        double value = each->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR ? each->value.f64
                     : each->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR  ? each->value.b32
                                                                                           : each->value.i64;
        fprintf(stderr, "@@stat %s=%.10g\n", each->name, value);
    }
}

// The last of a driver's representations is the nearest to the hardware.
static void print_assembly(VkDevice device, const VkPipelineExecutableInfoKHR *executable) {
    uint32_t count;
    VkPipelineExecutableInternalRepresentationKHR all[MOST] = {0};
    for (count = 0; count < MOST; count++) all[count].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    NEXT(vkGetPipelineExecutableInternalRepresentationsKHR)(device, executable, &count, all);
    for (uint32_t i = 0; i < count; i++) all[i].pData = calloc(1, all[i].dataSize + 1);
    NEXT(vkGetPipelineExecutableInternalRepresentationsKHR)(device, executable, &count, all);
    if (count) fprintf(stderr, "@@ir %s\n%s\n", all[count - 1].name, (char *)all[count - 1].pData);
    for (uint32_t i = 0; i < count; i++) free(all[i].pData);
}

// wgpu makes one pipeline at a time. Assembly doubles the cost, so STATS_IR asks for it.
static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count, const VkComputePipelineCreateInfo *info,
                                       const VkAllocationCallbacks *memory, VkPipeline *made) {
    if (count != 1) return NEXT(vkCreateComputePipelines)(device, cache, count, info, memory, made);
    VkComputePipelineCreateInfo capturing = *info;
    capturing.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    if (getenv("STATS_IR")) capturing.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
    VkResult result = NEXT(vkCreateComputePipelines)(device, cache, 1, &capturing, memory, made);
    if (result != VK_SUCCESS) return result;
    VkPipelineExecutableInfoKHR executable = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, NULL, *made, 0};
    print_statistics(device, &executable);
    if (getenv("STATS_IR")) print_assembly(device, &executable);
    return result;
}

PFN_vkVoidFunction stats_gdpa(VkDevice device, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)stats_gdpa;
    if (!strcmp(name, "vkCreateComputePipelines")) return (PFN_vkVoidFunction)CreateComputePipelines;
    return next_of_device(device, name);
}

PFN_vkVoidFunction stats_gipa(VkInstance from, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)stats_gipa;
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)stats_gdpa;
    if (!strcmp(name, "vkCreateInstance")) return (PFN_vkVoidFunction)CreateInstance;
    if (!strcmp(name, "vkCreateDevice")) return (PFN_vkVoidFunction)CreateDevice;
    return next_of_instance ? next_of_instance(from, name) : NULL;
}
