// A frame's local variables, which OpenJDK shows through an interface that is not public.
#include "convert.h"

// NULL, with no exception, on a JVM that lacks the interface.
static jobject unless_thrown(JNIEnv *env, jobject result) {
    if (!(*env)->ExceptionCheck(env)) return result;
    (*env)->ExceptionClear(env);
    return NULL;
}

METHOD(jobject, localsWalker) {
    jclass type = (*env)->FindClass(env, "java/lang/LiveStackFrame");
    jmethodID make =
        type ? (*env)->GetStaticMethodID(env, type, "getStackWalker", "()Ljava/lang/StackWalker;") : NULL;
    return unless_thrown(env, make ? (*env)->CallStaticObjectMethod(env, type, make) : NULL);
}

METHOD(jobjectArray, locals, jobject frame) {
    jclass type = (*env)->GetObjectClass(env, frame);
    jmethodID get = (*env)->GetMethodID(env, type, "getLocals", "()[Ljava/lang/Object;");
    return unless_thrown(env, get ? (*env)->CallObjectMethod(env, frame, get) : NULL);
}
